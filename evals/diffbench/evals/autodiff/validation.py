"""Judges whatever a tool returns against the expected output."""

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diffbench.sdk.verdicts import Verdict

Array: TypeAlias = NDArray[Any]

# GradBench allows 1e-4 of |a| + |b|, which is this share of either.
_RELATIVE = 2e-4
# About 16 roundings in float32. It is all that is asked of a number that cancellation made small.
_ROUNDING = 1e-6
# Temporaries of this many numbers stay in the cache.
_CHUNK = 1 << 15


@dataclass(frozen=True)
class Field:
    """The right numbers, and how far from them a tool's may be. The tolerance is broadcast."""

    values: Array
    tolerance: ArrayLike


Expected: TypeAlias = Field | Mapping[str, "Expected"]


def exactly(values: ArrayLike) -> Field:
    return Field(np.asarray(values), 0)


def near(values: ArrayLike, *, scale: ArrayLike | None = None, terms: float = 0) -> Field:
    """Numbers that must be right to a small share of `scale`, by default the largest of them.

    `terms` is the size of what was added up to make them, where that can far exceed the sum.
    """
    array = np.asarray(values, np.float64)
    peak = largest(array)
    tolerance = _RELATIVE * (peak if scale is None else np.asarray(scale))
    return Field(array, tolerance + _ROUNDING * np.maximum(peak, terms))


def largest(values: Array, axis: int | None = None) -> Array:
    """The greatest magnitude of all, or along one axis, in a shape that broadcasts back."""
    keep = axis is not None
    high, low = (end(values, axis, keepdims=keep, initial=0) for end in (np.max, np.min))
    return np.asarray(np.maximum(high, -low))


def judge(output: object, expected: Expected) -> tuple[Verdict, str]:
    """The verdict, and a message about the first fault."""
    return next(_faults(output, expected, "output"), (Verdict.OK, ""))


def _faults(output: object, expected: Expected, path: str) -> Iterator[tuple[Verdict, str]]:
    """Only the first is meaningful: each check assumes that those before it passed."""
    if isinstance(expected, Field):
        for place, stray in _strays(output, path):
            verdict = Verdict.WRONG_SHAPE if isinstance(stray, Mapping) else Verdict.WRONG_RESULT
            yield verdict, f"{place} is {_sketch(stray)}, expected real numbers"
        yield from _field_faults(output, expected, path)
    elif not isinstance(output, Mapping) or output.keys() != expected.keys():
        yield Verdict.WRONG_SHAPE, f"{path} is {_sketch(output)}, expected keys {sorted(expected)}"
    else:
        for key, part in expected.items():
            yield from _faults(output[key], part, f"{path}.{key}")


def _strays(output: object, path: str) -> Iterator[tuple[str, object]]:
    """What is not a real number. NumPy would read None, True and "1" as one without a word."""
    if isinstance(output, list):
        for index, item in enumerate(output):
            if type(item) is not float:
                yield from _strays(item, f"{path}[{index}]")
    elif np.asarray(output).dtype.kind not in "fiu":
        yield path, output


def _field_faults(output: object, field: Field, path: str) -> Iterator[tuple[Verdict, str]]:
    shape = field.values.shape
    try:
        actual = np.asarray(output)
    except ValueError:
        yield Verdict.WRONG_SHAPE, f"{path} is ragged, expected shape {list(shape)}"
        return
    if actual.shape != shape:
        yield Verdict.WRONG_SHAPE, f"{path} has shape {list(actual.shape)}, expected {list(shape)}"
        return
    tolerance = np.broadcast_to(field.tolerance, shape)
    if (index := _first_miss(*np.atleast_1d(actual, field.values, tolerance))) is not None:
        index = index[: len(shape)]
        place = path + "".join(f"[{position}]" for position in index)
        margin = f" within {tolerance[index]:.2g}" if tolerance[index] else ""
        message = f"{place} is {actual[index]:.10g}, expected {field.values[index]:.10g}{margin}"
        yield Verdict.WRONG_RESULT, message


def _first_miss(actual: Array, right: Array, tolerance: Array) -> tuple[int, ...] | None:
    step = 1 + _CHUNK // max(right[0].size, 1)
    for start in range(0, len(right), step):
        rows = slice(start, start + step)
        error = np.subtract(actual[rows], right[rows], dtype=np.float64)
        # NaN is not close, because it fails every comparison.
        close = np.abs(error, out=error) <= tolerance[rows]
        if not close.all():
            row, *rest = map(int, np.unravel_index(close.argmin(), close.shape))
            return (start + row, *rest)
    return None


def _sketch(output: object) -> str:
    if isinstance(output, np.ndarray):
        return f"an array of {output.dtype.name} with shape {list(output.shape)}"
    if isinstance(output, Mapping):
        return f"an object with keys {reprlib.repr(sorted(output))}"
    return "a list" if isinstance(output, list) else reprlib.repr(output)
