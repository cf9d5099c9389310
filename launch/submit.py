"""The verbs that send a command to a Ray cluster as a job, and look after it there.

As in `api`, each imports what it needs when it is called.
"""

import re
import secrets
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from distgnn.errors import RunError, UserError
from distgnn.launch.api import Result
from distgnn.options import flag, option, parse, read_config

ACTIONS = ("show", "follow", "stop")
PATHS = (
    "source",
    "store",
    "run",
    "folder",
    "out",
    "nodes",
    "edges",
    "graphs",
    "pairs",
    "assignment",
)
"""The arguments that name a place on the cluster."""


@dataclass(frozen=True)
class JobOptions:
    address: str = option("", "the URL of the cluster's dashboard, such as http://head:8265")

    def __post_init__(self) -> None:
        # The address is not quoted, because what stands before an @ may be a secret.
        if not re.fullmatch(r"https?://[^\s@?#/][^\s@?#]*", self.address):
            raise UserError(
                "--address must be the URL of the cluster's dashboard, with no user or query, "
                "as in `distgnn submit --address http://head:8265 -- train ...`."
            )


@dataclass(frozen=True)
class SubmitOptions(JobOptions):
    files: tuple[str, ...] | None = option(None, "more files or folders to ship, as A,B")
    detach: bool = option(False, "print the job's id and return at once")


class JobError(RunError):
    """A job failed or was stopped. `result` is what `--json` prints."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"The job {self.result['job']} ended: {self.result['message']}"


class JobMistake(JobError, UserError):
    """A job ended with status 2."""


def submit(command: Sequence[str | Path] | str, **options: Any) -> Result:
    """Run a command as a job on a Ray cluster, and show its log until it ends."""
    from distgnn.launch import following, jobs_api, shipping

    chosen = parse(SubmitOptions, options)
    given = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    words, files = prepare(given, chosen.files or ())
    name = f"distgnn-{words[1]}-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory() as folder, jobs_api.connect(chosen.address) as client:
        archive = Path(folder) / "files.zip" if files else None
        if archive:
            shipping.pack(files, archive)
        with following.leaving(name, chosen.address, "may have started"):
            client.call(jobs_api.start, name, shlex.join(words), archive)
        if chosen.detach:
            return {"job": name, "status": "pending"}
        return _succeeded(following.follow(client, name, chosen.address))


def job(action: str, id: str, **options: Any) -> Result:
    """Show, follow or stop a job that `submit` started."""
    from distgnn.launch import following, jobs_api

    address = parse(JobOptions, options).address
    if action not in ACTIONS:
        raise UserError(f"There is no action {action!r}. Choose from {', '.join(ACTIONS)}.")
    if not re.fullmatch(r"\w[\w.-]*", id):  # It becomes part of a URL.
        raise UserError(f"{id!r} is not a job's id. Give the one that `distgnn submit` printed.")
    with jobs_api.connect(address) as client:
        state = client.call(jobs_api.state, id)
        if action == "follow":
            return _succeeded(following.follow(client, id, address))
        return following.stop(client, id) if action == "stop" else following.summary(id, state)


def _succeeded(result: Result) -> Result:
    if result["status"] != "succeeded":
        raise (JobMistake if result["exit_code"] == 2 else JobError)(result)
    return result


def prepare(given: list[str], more: Sequence[str] = ()) -> tuple[list[str], dict[str, Path]]:
    """Check a command, and return the words that the cluster runs and the files that it needs."""
    from distgnn import outputs
    from distgnn.launch import api, cli, shipping

    commands = {command.verb.__name__: command for command in cli.COMMANDS}
    if not given or given[0] not in commands:
        raise UserError(f"Give the command to submit after `--`: one of {', '.join(commands)}.")
    command, typed = commands[given[0]], {**cli.read(given), "json": True}
    del typed["verb"]
    config = Path(typed["config"]) if "config" in typed else None
    values = {**(read_config(config) if config else {}), **typed}
    for name in PATHS:
        if name == "source" and re.fullmatch(r"ogbn-\w+", str(values.get(name))):
            continue  # A dataset's name, which the cluster downloads.
        if name in values and not re.match(r"/|[a-z][a-z0-9+.-]*://", str(values[name])):
            raise UserError(
                f"The path {str(values[name])!r} is relative, but a job runs in a temporary folder "
                "on the cluster. Give an absolute path that its hosts share, or a URL such as "
                "s3://bucket/name."
            )
    if command.verb in (api.predict, api.communities):
        outputs.check_name(Path(values["out"].partition("?")[0]))
    module = shipping.own_module(values.get("model"))
    positional = [command.given[0]] if command.given else []
    if command.options:
        if "address" in (field.name for field in fields(command.options)):
            typed["address"] = values["address"] = values.get("address") or "auto"
        # The user's model may import what only the cluster has.
        unchecked = {*positional, "out", "config", "json", "model" if module else ""}
        parse(command.options, {k: v for k, v in values.items() if k not in unchecked})
    paths = [Path(path) for path in more if path]
    files = shipping.gather(paths + (shipping.module_paths(module) if module else []))
    if config:
        typed["config"] = f"distgnn-config{config.suffix}"
        files[typed["config"]] = config
    words = ["distgnn", given[0], *map(typed.pop, positional)]
    return words + [flag(k) if v is True else f"{flag(k)}={v}" for k, v in typed.items()], files
