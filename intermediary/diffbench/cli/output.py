"""Printing. Names and messages come from models and tools, so none may drive the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

from diffbench.sdk.privacy import without_secrets

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_EXCERPT_CHARACTERS = 400


def excerpt(message: str) -> list[str]:
    """Up to three lines of a tool's message. Some begin with the cause, and others end with it."""
    lines = [line[:_EXCERPT_CHARACTERS] for line in message.splitlines() if line.strip()]
    return lines[:2] + lines[2:][-1:]


def plain(text: str) -> str:
    """One line with no control characters."""
    return _CONTROL.sub(" ", text).rstrip()


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding
    print(plain(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def note(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    note(f"diffbench: {without_secrets(text)}")


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is wrapped or cut, so that an ID or a path can be copied."""
    lines = [header, *([plain(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)))


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"
