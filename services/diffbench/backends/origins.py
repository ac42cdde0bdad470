"""Names the place where a compiler failed, in a way that survives a reinstall or a small patch."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType

_DUMPED_FRAME = re.compile(r'^  File "(.+)", line \S+ in (.+)$', re.MULTILINE)
_BRACKETED = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\{[^{}]*\}|\(anonymous namespace\)::")


def frames(error: BaseException) -> Iterator[FrameType]:
    """Innermost first, starting with the exception that this one was raised from."""
    if error.__cause__ is not None:
        yield from frames(error.__cause__)
    yield from reversed([frame for frame, _ in traceback.walk_tb(error.__traceback__)])


def of_exception(error: BaseException, packages: Sequence[str]) -> str:
    codes = (frame.f_code for frame in frames(error))
    # Python 3.10 does not know a method's class.
    places = ((code.co_filename, getattr(code, "co_qualname", code.co_name)) for code in codes)
    return _first_inside(places, packages)


def of_crash(stderr: str, packages: Sequence[str]) -> str:
    """Reads faulthandler's dump."""
    dump = stderr.rpartition("Fatal Python error")[2]
    return _first_inside(_DUMPED_FRAME.findall(dump), packages)


def of_cpp(path: str, signature: str) -> str:
    """`file.cc:Class::method`, from a path and a function as a C++ compiler spells them."""
    count = 1
    while count:
        signature, count = _BRACKETED.subn("", signature)
    function = "".join(signature.partition("(")[0].split()[-1:]).lstrip("*&")
    file = path.rpartition("/")[2]
    return f"{file}:{'::'.join(function.split('::')[-2:])}" if function else file


def _first_inside(places: Iterable[tuple[str, str]], packages: Sequence[str]) -> str:
    for path, function in places:
        # A checkout or a virtual environment may be named after the package too.
        inside = path.rpartition("site-packages")[2]
        start = max(inside.rfind(f"/{package}/") for package in packages)
        if start >= 0 and path.endswith(".py"):
            # Comprehensions have frames of their own only before Python 3.12.
            return f"{inside[start + 1 :]}:{function.partition('.<locals>.<')[0]}"
    return ""
