"""Messages between the service, the zygote and workers, whose Pythons and NumPys may differ."""

from __future__ import annotations

import functools
import io
import pickle
import socket
import struct
from typing import Any

import numpy as np

_LENGTH = struct.Struct("<Q")
# The newest that Python 3.10 reads.
_PICKLE_PROTOCOL = 5

# A worker's latest stage, and whether it is still running. It is kept in shared memory, which
# outlives a crash and costs the service nothing until then.
STAGE = struct.Struct("15p?")


class UnknownDtype(Exception):
    """The message was read to its end, but holds an array that this NumPy cannot represent."""


def send(peer: socket.socket, message: object) -> None:
    stream = io.BytesIO()
    stream.seek(_LENGTH.size)
    _Pickler(stream, _PICKLE_PROTOCOL).dump(message)
    frame = stream.getbuffer()
    _LENGTH.pack_into(frame, 0, len(frame) - _LENGTH.size)
    peer.sendall(frame)


def receive(peer: socket.socket) -> Any:
    """Raises EOFError if the peer has gone."""
    (length,) = _LENGTH.unpack(_read(peer, _LENGTH.size))
    return pickle.loads(_read(peer, length))


def _read(peer: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    unfilled = memoryview(data)
    while unfilled:
        if not (count := peer.recv_into(unfilled)):
            raise EOFError
        unfilled = unfilled[count:]
    return data


class _Pickler(pickle.Pickler):
    """NumPy's own pickles name private modules, which moved between its releases."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        if value.dtype.kind in "OSU":
            return _strings, (value.shape, list(map(str, value.flat)))
        data = bytearray(value.ravel().view(np.uint8).data)
        return _numbers, (value.shape, _name(value.dtype), data)


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out anew each time, which takes longer than copying a small tensor."""
    return dtype.name


def _strings(shape: tuple[int, ...], items: list[str]) -> Any:
    return np.array(items, dtype=object).reshape(shape)


def _numbers(shape: tuple[int, ...], dtype: str, data: bytearray) -> Any:
    try:
        return np.frombuffer(data, dtype).reshape(shape)
    except TypeError:
        raise UnknownDtype(f"this interpreter's NumPy has no {dtype}") from None
