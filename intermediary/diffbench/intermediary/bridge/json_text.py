"""JSON text to and from values whose bulk is in arrays."""

from itertools import chain
from typing import Any

import jiter
import numpy as np
import orjson

from diffbench.sdk.values import MAX_DEPTH

_INT64 = range(-(2**63), 2**63)


class Garbled(Exception):
    """A peer, or its log, departs from the protocol."""


def parse(text: bytes | str) -> Any:
    """Takes NaN and Infinity, as Python writes them: they are wrong answers, not garbage."""
    content = text.encode() if isinstance(text, str) else text
    try:
        return jiter.from_json(content, allow_inf_nan=True)
    except ValueError as error:
        start = content[:80].decode(errors="replace").strip()
        raise Garbled(f"{start!r} is not JSON ({error})") from None


def dump(value: object) -> bytes:
    """NaN and infinity become null, which GradBench's comparison refuses and NaN would pass."""
    return orjson.dumps(value, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)


def with_arrays(value: Any, depth: int = 0) -> Any:
    """Each rectangular list of numbers becomes int64 if all are integers, and otherwise float64."""
    if depth > MAX_DEPTH:
        raise Garbled(f"it nested a value more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {key: with_arrays(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        array = _array(value)
        return [with_arrays(item, depth + 1) for item in value] if array is None else array
    # Some languages write a large double as a plain run of digits.
    return float(str(value)) if type(value) is int and value not in _INT64 else value


def _array(items: list[Any]) -> Any:
    shape = [len(items)]
    while (kinds := set(map(type, items))) == {list} and len(shape) < MAX_DEPTH:
        if len(lengths := set(map(len, items))) > 1:
            return None
        shape += lengths
        items = list(chain.from_iterable(items))
    if not kinds or kinds - {int, float}:
        return None
    try:
        return np.array(items, np.int64 if kinds == {int} else np.float64).reshape(shape)
    except OverflowError:
        return np.array(list(map(str, items)), np.float64).reshape(shape)
