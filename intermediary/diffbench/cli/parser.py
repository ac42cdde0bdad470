"""Puts the command line's grammar together."""

from argparse import ArgumentParser, Namespace
from typing import NoReturn

from diffbench.cli import exits
from diffbench.cli.grammar import graphs, history, latency, services, web

_COMMANDS = [
    command for group in (graphs, latency, history, web, services) for command in group.COMMANDS
]


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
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
    if words[:1] not in (["run"], ["stdio"]) or "--" not in words:
        return parser.parse_args(words)
    cut = words.index("--")
    arguments = parser.parse_args(words[:cut])
    arguments.eval_flags = words[cut + 1 :]
    return arguments
