"""Files that people edit, with a few ASCII words on each line, and remarks after `#`."""

from collections.abc import Iterator
from pathlib import Path

from diffbench.sdk.errors import BadInput


def rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    for number, line in enumerate(text_of(path).split("\n"), 1):
        if words := line.partition("#")[0].split():
            yield number, words


def text_of(path: Path) -> str:
    # A remark may be in any encoding that agrees with ASCII.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise BadInput(f"{path}: the file is UTF-16 or binary; save it as UTF-8")
    return text
