"""Puts the command line's grammar together."""

import json
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from diffbench.cli import exits
from diffbench.cli.grammar import graphs, history, latency, services, web
from diffbench.sdk.privacy import without_secrets

_COMMANDS = [
    command for group in (graphs, latency, history, web, services) for command in group.COMMANDS
]


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = without_secrets(message)
        self.exit(exits.BAD_INPUT, f"{self.prog}: {message} (see {self.prog} --help)\n")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="diffbench",
        description="Is an ML compiler or autodiff tool right, and how fast is it?",
        epilog="A TOOL is a name, a name with settings (onnxruntime:opt=off), grpc://host:port, "
        "or a command that speaks GradBench's JSON.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary, *groups in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add in groups:
            add(command)
    return parser


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """In `run` and `stdio`, what follows `--` is for the eval."""
    has_flags = words[:1] in (["run"], ["stdio"]) and "--" in words
    cut = words.index("--") if has_flags else len(words)
    try:
        arguments = parser.parse_args(words[:cut])
    except SystemExit as refusal:
        if refusal.code and words[:1] == ["run"]:
            refusal.code = exits.OF_RUN[exits.BAD_INPUT]
        if refusal.code and words[:1] == ["stdio"] and "eval" in words[:cut]:
            fail_under_gradbench("bad command line; an eval's own flags follow --")
        raise
    if has_flags:
        arguments.eval_flags = words[cut + 1 :]
    return arguments


def fail_under_gradbench(reason: str) -> None:
    """GradBench ignores an eval's exit status, but fails on a message that it does not know."""
    print(json.dumps({"kind": "error", "error": reason}), flush=True)
