"""The `distgnn` command."""

import argparse
import dataclasses
import json
import signal
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from distgnn.errors import RunError, UserError
from distgnn.launch import api
from distgnn.options import flag
from distgnn.partitioner.options import GenerateOptions, PartitionOptions
from distgnn.training.options import PredictOptions, TrainOptions


class Command(NamedTuple):
    """`given` is the name and help of the positional argument, and `out` the help of `--out`."""

    verb: Callable[..., api.Result]
    given: tuple[str, str] | None
    out: str | None
    options: Any = None


COMMANDS = [
    Command(api.demo, None, "a folder in which to keep the files (default: they are removed)"),
    Command(api.generate, None, "a new folder for the tables", GenerateOptions),
    Command(
        api.partition,
        ("source", "an edge table, a folder with edges.* and nodes.*, or an OGB folder"),
        "the folder of the store",
        PartitionOptions,
    ),
    Command(api.inspect, ("folder", "a store or a run"), None),
    Command(api.train, ("store", "written by `partition`"), "the folder of the run", TrainOptions),
    Command(api.predict, ("run", "written by `train`"), "the Parquet file", PredictOptions),
]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="distgnn", description="Train graph neural networks on partitioned graphs.")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    for verb, given, out, options in COMMANDS:
        command = commands.add_parser(
            verb.__name__,
            help=verb.__doc__,
            description=verb.__doc__,
            # Only what is typed is passed on, so that a config file can supply the rest.
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        command.set_defaults(verb=verb)
        if given:
            command.add_argument(given[0], metavar=given[0].upper(), help=given[1])
        if out:
            command.add_argument("--out", required=verb is not api.demo, help=out)
        if verb is api.train:
            command.add_argument("--config", help="a TOML, YAML or JSON file of these options")
        for field in dataclasses.fields(options) if options else ():
            command.add_argument(flag(field.name), **_argument(field))
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return root


def _argument(field: dataclasses.Field[Any]) -> dict[str, Any]:
    text = field.metadata["description"]
    if field.type is bool:
        return {"action": "store_true", "help": text}
    described = {"help": text if field.default is None else f"{text} (default: {field.default})"}
    if typing.get_origin(field.type) is typing.Literal:
        return {**described, "metavar": "|".join(typing.get_args(field.type))}
    return described


def main(arguments: Sequence[str] | None = None) -> int:
    # A job that is told to stop cleans up as it does on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if "--fanout" in words[:-1]:  # argparse would take -1,-1 for a flag.
        at = words.index("--fanout")
        words[at : at + 2] = [f"--fanout={words[at + 1]}"]
    try:
        values = vars(parser().parse_args(words))
        verb, as_json = values.pop("verb"), values.pop("json", False)
        result = verb(**values)
    except (UserError, RunError, OSError, MemoryError) as error:
        print(f"distgnn: {str(error) or 'Out of memory.'}", file=sys.stderr)
        mistake = UserError | PermissionError | FileExistsError | NotADirectoryError
        return 2 if isinstance(error, mistake) else 1
    except KeyboardInterrupt:
        print("distgnn: Interrupted.", file=sys.stderr)
        return 130
    if as_json:
        print(json.dumps(result))
    else:
        from distgnn.launch import report

        report.show(result)
    return 0
