"""CSV and Markdown. Names and messages come from models and tools, so each must stay text."""

import csv
import html
import io
import re
import sys
from collections.abc import Iterable, Sequence

from diffbench.cli.output import plain, say
from diffbench.sdk.privacy import shareable

_FORMULA = re.compile(r"\s*[=+\-@]")
_MARKUP = re.compile(r"[\\`*_\[\]|~$]")


def say_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In UTF-8. Text is quoted, so that a spreadsheet which splits at semicolons splits none."""
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding="utf-8")
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_inert(c) if isinstance(c, str) else c for c in row] for row in rows)


def markdown(text: str) -> str:
    """It is for posting, as on a pull request."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", plain(shareable(text))), quote=False)


def say_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for line in [header, ["---"] * len(header), *rows]:
        say(f"| {' | '.join(markdown(str(cell)) for cell in line)} |")


def _inert(text: str) -> str:
    text = plain(text)
    return f"'{text}" if _FORMULA.match(text) else text
