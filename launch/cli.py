"""The `distgnn` command."""

import argparse
import atexit
import dataclasses
import gc
import json
import signal
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from distgnn.errors import RunError, UserError
from distgnn.launch import api, submit
from distgnn.launch.network import torchrun_rank
from distgnn.options import flag
from distgnn.partitioner.options import GenerateOptions, PartitionOptions, UpdateOptions
from distgnn.reporting.options import ReportOptions
from distgnn.training.options import CommunityOptions, PredictOptions, TrainOptions


class Command(NamedTuple):
    """`given` is the name and help of the positional argument, and `out` the help of `--out`."""

    verb: Callable[..., api.Result]
    given: tuple[str, str] | None
    out: str | None
    options: Any = None


_FILE = "the Parquet file, or FILE.arrow"
COMMANDS = [
    Command(api.demo, None, "a folder in which to keep the files (default: they are removed)"),
    Command(api.generate, None, "a new folder for the tables", GenerateOptions),
    Command(
        api.partition,
        ("source", "an edge table, a graph file, a folder with edges.* and nodes.*, OGB or TU"),
        "the folder of the store",
        PartitionOptions,
    ),
    Command(
        api.update,
        ("store", "written by `partition`"),
        "the folder of the new store",
        UpdateOptions,
    ),
    Command(api.inspect, ("folder", "a store or a run"), None),
    Command(api.train, ("store", "written by `partition`"), "the folder of the run", TrainOptions),
    Command(api.predict, ("run", "written by `train`"), _FILE, PredictOptions),
    Command(api.communities, ("folder", "a store or a run"), _FILE, CommunityOptions),
    Command(
        api.report,
        ("run", "written by `train`"),
        "the HTML file (default: RUN/report.html)",
        ReportOptions,
    ),
]
"""The commands that do the work, and that `submit` can send to a cluster."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version  # Slow to import.

        print("distgnn", version("distgnn"))
        parser.exit()


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="distgnn",
        argument_default=argparse.SUPPRESS,
        description="Train graph neural networks on partitioned graphs.",
    )
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = root.add_subparsers(metavar="COMMAND", required=True)

    def add(verb: Callable[..., api.Result]) -> argparse.ArgumentParser:
        command = commands.add_parser(
            verb.__name__,
            help=verb.__doc__,
            description=verb.__doc__,
            # Only what is typed is passed on, so that a config file can supply the rest.
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        command.set_defaults(verb=verb)
        return command

    for verb, given, out, options in COMMANDS:
        command = add(verb)
        if given:
            command.add_argument(given[0], metavar=given[0].upper(), help=given[1])
        if out:
            command.add_argument("--out", required=verb not in (api.demo, api.report), help=out)
        if verb is api.train:
            command.add_argument("--config", help="a TOML, YAML or JSON file of these options")
        _add_options(command, options)
    command = add(submit.submit)
    command.add_argument(
        "command", nargs="+", metavar="WORD", help="after `--`, a command such as `train ...`"
    )
    _add_options(command, submit.SubmitOptions)
    command = add(submit.job)
    command.add_argument("action", choices=submit.ACTIONS)
    command.add_argument("id", metavar="ID", help="printed by `submit`")
    _add_options(command, submit.JobOptions)
    return root


def _add_options(command: argparse.ArgumentParser, options: Any) -> None:
    for field in dataclasses.fields(options) if options else ():
        command.add_argument(flag(field.name), **_argument(field))
    command.add_argument("--json", action="store_true", help="print the result as JSON")


def _argument(field: dataclasses.Field[Any]) -> dict[str, Any]:
    text = field.metadata["description"]
    if field.type is bool:
        return {"action": "store_true", "help": text}
    plain = field.default in (None, "", ())
    described = {"help": text if plain else f"{text} (default: {field.default})"}
    for kind in (field.type, *typing.get_args(field.type)):
        if typing.get_origin(kind) is typing.Literal:
            return {**described, "metavar": "|".join(typing.get_args(kind))}
    return described


def read(words: Sequence[str]) -> dict[str, Any]:
    """What was typed, by name. `verb` is the function that takes the rest, but for `json`."""
    words = list(words)
    if "--fanout" in words[:-1]:  # argparse would take -1,-1 for a flag.
        at = words.index("--fanout")
        words[at : at + 2] = [f"--fanout={words[at + 1]}"]
    return vars(parser().parse_args(words))


def _skip_last_collection() -> None:
    # Triton's bindings would report each object that is left as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    # A job that is told to stop cleans up as it does on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if arguments is None:
        # The collector would walk torch's objects again and again as they load, and once at exit.
        gc.set_threshold(50_000)
        atexit.register(_skip_last_collection)
    verb: Any = None
    try:
        values = read((sys.argv[1:] if arguments is None else arguments) or ["--help"])
        verb = values.pop("verb")
        as_json = values.pop("json", False) or "--json" in values.get("command", ())
        result = verb(**values)
    except submit.JobError as error:
        print(f"distgnn: {error}", file=sys.stderr)
        if as_json:
            print(json.dumps(error.result))
        return error.result["exit_code"]
    except (UserError, RunError, OSError, MemoryError) as error:
        print(f"distgnn: {str(error) or 'Out of memory.'}", file=sys.stderr)
        mistake = UserError | PermissionError | FileExistsError | NotADirectoryError
        return 2 if isinstance(error, mistake) else 1
    except KeyboardInterrupt:
        resumes = verb is api.train and not values.get("overwrite")
        print(
            "distgnn: Interrupted." + " The same command resumes the run." * resumes,
            file=sys.stderr,
        )
        return 130
    if torchrun_rank():
        return 0
    if as_json:
        print(json.dumps(result))
    elif values.get("detach"):
        print(result["job"])
    else:
        from distgnn.launch import report

        report.show(result)
    return 0
