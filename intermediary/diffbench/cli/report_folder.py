"""Writes a report into a folder that may hold an earlier one, and files of the user's own."""

import hashlib
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from diffbench.cli.folders import write_files
from diffbench.sdk.errors import BadInput, BenchFailure

# A line for each file that a report wrote, as `sha256sum` prints it. Only a file that still has
# those bytes is ever replaced or removed.
MANIFEST = ".diffbench-report"
# Neither an intermediary nor a manifest is trusted to name a path. No part starts with a dot.
_PATH = re.compile(r"([\w-]{1,100}/){0,5}[\w-]{1,100}(\.\w{1,10}){1,2}", re.ASCII)

# A digest and a path.
Entry = tuple[str, str]


def write_report(out: Path, files: Iterable[tuple[str, bytes]]) -> int:
    """Returns how many files it has. Nothing is touched until all have arrived, and can be put."""
    out.mkdir(parents=True, exist_ok=True)
    old = _read_manifest(out)
    new: dict[str, str] = {}
    with tempfile.TemporaryDirectory(prefix=f"{MANIFEST}-", dir=out) as name:
        draft = Path(name)
        for path, content in files:
            if not _PATH.fullmatch(path):
                raise BenchFailure(f"the intermediary sent a file with the path {path!r}")
            new[path] = hashlib.sha256(content).hexdigest()
            if (found := _occupant(out, path)) not in (None, new[path]) and (
                found,
                path,
            ) not in old:
                raise BadInput(
                    f"{out / path} would replace something that no report wrote, or that was "
                    "edited; move that away, or choose another --out"
                )
            if found != new[path]:
                write_files(draft, {path: content})
        entries = {(digest, path) for path, digest in new.items()}
        # If this is killed halfway, the next report knows the files of both.
        _write_manifest(out, draft, old | entries)
        for path in filter(lambda path: (draft / path).exists(), reversed(new)):
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).replace(out / path)
        for digest, path in old:
            if path not in new and _occupant(out, path) == digest:
                _remove(out, path)
        _write_manifest(out, draft, entries)
    return len(new)


def _occupant(out: Path, path: str) -> str | None:
    """The file's digest, None if there is room for one, or nothing if the way is blocked."""
    target = out / path
    for folder in (out / parent for parent in Path(path).parents[:-1]):
        if folder.is_symlink() or folder.is_file():
            return ""
    if target.is_symlink() or (target.exists() and not target.is_file()):
        return ""
    return hashlib.sha256(target.read_bytes()).hexdigest() if target.exists() else None


def _remove(out: Path, path: str) -> None:
    (out / path).unlink()
    with suppress(OSError):
        for parent in Path(path).parents[:-1]:
            (out / parent).rmdir()


def _read_manifest(out: Path) -> set[Entry]:
    if not (out / MANIFEST).exists():
        return set()
    lines = (out / MANIFEST).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    entries = (line.partition("  ") for line in lines)
    return {(digest, path) for digest, _, path in entries if digest and _PATH.fullmatch(path)}


def _write_manifest(out: Path, draft: Path, entries: set[Entry]) -> None:
    lines = (f"{digest}  {path}\n" for digest, path in sorted(entries, key=lambda e: e[::-1]))
    (draft / MANIFEST).write_text("".join(lines), encoding="utf-8")
    (draft / MANIFEST).replace(out / MANIFEST)
