"""The file of faults that a project knows about: an ID at the start of each line."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from diffbench.cli.folders import Record
from diffbench.cli.grammar.graphs import KNOWN_FILE
from diffbench.cli.output import plain
from diffbench.cli.word_lists import rows, text_of
from diffbench.sdk.errors import BadInput
from diffbench.v1.result_pb2 import Finding

_ID = re.compile(r"[0-9a-f]{12}")
_HEADER = "# Faults that do not fail diffbench. Each line is an ID, then any remark.\n"


def id_in(word: str) -> str:
    """The ID that a word on the command line spells, or nothing if it names a path."""
    return word.lower() if _ID.fullmatch(word.lower()) and not Path(word).exists() else ""


def read_known(path: Path | None) -> set[str]:
    """A file that the user named must exist. The default one need not."""
    if path is None and not KNOWN_FILE.exists():
        return set()
    path = path or KNOWN_FILE
    known = set()
    for number, (word, *_) in rows(path):
        if not _ID.fullmatch(word.lower()):
            raise BadInput(f"{path}, line {number}: {word!r} is not an ID of 12 hex digits")
        known.add(word.lower())
    return known


def is_known(finding: Finding | Record, known: Collection[str]) -> bool:
    return any(key in known for key in (finding.id, *finding.aliases))


def add_known(path: Path, remarks: Mapping[str, str]) -> int:
    """Appends the IDs that the file lacks, and returns how many."""
    known, text = (read_known(path), text_of(path)) if path.exists() else (set(), "")
    lines = [
        plain(f"{key}  {remark}") + "\n" for key, remark in remarks.items() if key not in known
    ]
    with path.open("a", encoding="utf-8") as file:
        file.write(_HEADER if not text else "" if text.endswith("\n") else "\n")
        file.writelines(lines)
    return len(lines)
