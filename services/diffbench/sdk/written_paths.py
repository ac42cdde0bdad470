"""Paths that are written inside a file, which may come from another kind of machine."""

import os
import unicodedata
from pathlib import Path


def find(folder: Path, written: str) -> Path:
    """Windows writes backslashes, macOS may spell an accent apart, and a locale may lack it."""
    name = written.replace("\\", "/")
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    paths = [folder / os.fsdecode(form.encode(errors="surrogateescape")) for form in forms]
    return next((path for path in (*paths, folder / name) if path.exists()), paths[0])
