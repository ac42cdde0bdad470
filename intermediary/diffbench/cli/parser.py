"""Puts the command line's grammar together."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from difflib import get_close_matches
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

    def refuse(self, strays: list[str]) -> NoReturn:
        flags = (word.partition("=")[0] for word in strays if word.startswith("-"))
        hint = _hint(next(flags, ""), self._option_string_actions)
        if not hint and self.get_default("eval_flags") is not None:
            hint = "; an eval's own flags follow --"
        self.error(f"unrecognized arguments: {' '.join(strays)}{hint}")


def _hint(word: str, choices: Iterable[str]) -> str:
    # Dashes would make any two short flags look alike.
    bare = {choice.lstrip("-"): choice for choice in choices}
    word = word.lstrip("-").lower()
    close = get_close_matches(word, bare, n=1, cutoff=0.7)
    close = close or [choice for choice in bare if word and choice.startswith(word)][-1:]
    return f"; did you mean {bare[close[0]]}?" if close else ""


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="diffbench",
        description="Is an ML compiler or autodiff tool right, and how fast is it?",
        epilog="Start with diffbench fuzz, or diffbench check model.onnx. For a command's flags: "
        "diffbench COMMAND --help.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.set_defaults(refuse=parser.refuse)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary, *groups in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add in groups:
            add(command)
        command.set_defaults(refuse=command.refuse)
    return parser


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """In `run` and `stdio`, what follows `--` is for the eval."""
    has_flags = words[:1] in (["run"], ["stdio"]) and "--" in words
    cut = words.index("--") if has_flags else len(words)
    names = [name for name, *_ in _COMMANDS]
    if words and words[0] not in names and not words[0].startswith("-"):
        parser.error(f"unknown command {words[0]!r}{_hint(words[0], names)}")
    try:
        # argparse would blame the program for stray words, and not the command that lacks them.
        arguments, strays = parser.parse_known_args(words[:cut])
        # Taken out, since the arguments are sent to other processes.
        refuse = vars(arguments).pop("refuse")
        if strays:
            refuse(strays)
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
