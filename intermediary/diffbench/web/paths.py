"""Names as parts of a URL or a file's path. Whatever a name holds, these are plain."""

import hashlib
import re
from collections.abc import Iterable

from diffbench.sdk.errors import NotFound
from diffbench.sdk.privacy import shareable

# No capitals, since a report may land on a file system that ignores case.
_PLAIN = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")
# A static host picks a file's type by its ending, and would serve any other as HTML if asked to.
_PLAIN_FILE = re.compile(rf"({_PLAIN.pattern}/)?{_PLAIN.pattern}\.(py|md|onnx|pb)")


def slug(name: str) -> str:
    """Different names get different slugs: one that has a digest starts as no plain name can."""
    if _PLAIN.fullmatch(name):
        return name
    words = re.findall("[a-z0-9]+", shareable(name)[:30].lower())
    return "_" + "-".join([*words, hashlib.sha256(name.encode()).hexdigest()[:12]])


def file_slug(path: str) -> str:
    return path if _PLAIN_FILE.fullmatch(path) else f"{slug(path)}.bin"


def named(wanted: str, names: Iterable[str], kind: str) -> str:
    """The name whose slug is `wanted`."""
    for name in names:
        if slug(name) == wanted:
            return name
    raise NotFound(f"the store has no {kind} {wanted!r}")
