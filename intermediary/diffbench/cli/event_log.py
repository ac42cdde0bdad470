"""Writes a run's events as JSON lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from diffbench.v1.intermediary_pb2 import Event

Log = Callable[["Event"], None]


@contextmanager
def event_log(path: Path | None, *, append: bool = False) -> Iterator[Log]:
    """An earlier log is emptied only by the first event, so a run that is refused leaves it."""
    if path is None:
        yield lambda event: None
        return
    is_stale = not append and path.is_file()
    with path.open("a", encoding="utf-8", buffering=1) as file:

        def write(event: Event) -> None:
            nonlocal is_stale
            if is_stale:
                file.truncate(0)
                is_stale = False
            file.write(_line(event))

        yield write


def _line(event: Event) -> str:
    from google.protobuf.json_format import MessageToJson

    copy = type(event)()
    copy.CopyFrom(event)
    if copy.HasField("finding"):
        copy.finding.ClearField("artifacts")
    return MessageToJson(copy, preserving_proto_field_name=True, indent=None, sort_keys=True) + "\n"
