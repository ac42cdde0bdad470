"""Standard error for the services. No tool may fail because the user's `head` has had enough."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

# A program that has left its process group may hold the pipe for ever.
_DRAIN_SECONDS = 1


class Relay(NamedTuple):
    # None for this process's own.
    sink: int | None = None
    # Whoever holds these keeps the sink from breaking when this process is killed.
    holds: tuple[int, ...] = ()


@contextmanager
def stderr_relay() -> Iterator[Relay]:
    """A terminal or a file has no reader that could leave, and is handed on as it is."""
    ours = Path("/dev/stderr")
    if not (ours.is_fifo() or ours.is_socket()):
        yield Relay()
        return
    source, sink = os.pipe()
    copier = threading.Thread(target=_copy, args=[source], daemon=True)
    copier.start()
    try:
        yield Relay(sink, (source,))
    finally:
        os.close(sink)
        copier.join(_DRAIN_SECONDS)


def _copy(source: int) -> None:
    while text := os.read(source, 1 << 16):
        with suppress(OSError):
            while text:
                text = text[os.write(2, text) :]
    os.close(source)
