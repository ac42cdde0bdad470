"""Compares one output with what is expected of it, or with another tool's."""

from typing import Any, Literal, NamedTuple

import numpy as np

from diffbench.graphs.dtypes import FLOAT32, FLOATS, LIMITS, NUMERIC, widen
from diffbench.graphs.estimate import Estimate, all_true
from diffbench.graphs.ir import Array
from diffbench.graphs.judge.replay import Band

Verdict = Literal["ok", "wrong-result", "wrong-shape", "wrong-dtype", "undecided"]

# A replay's few runs show only part of what rounding can do, and none is made behind an unknown
# operator. A difference counts once it is this many times what was seen.
_MARGIN = 4


class Judgement(NamedTuple):
    verdict: Verdict
    output: str | None = None  # the name of the output at fault
    detail: str = ""


class Expectation(NamedTuple):
    """Where `decided`, a correct output equals `value`, or is within `allowance` of it.

    A NaN equals a NaN. All three arrays have the output's shape.
    """

    value: Array  # in the declared dtype
    allowance: Array  # float64; zero for integers, booleans and exact floats
    decided: Array


def expect(estimate: Estimate) -> Expectation:
    value, shape = estimate.declared(), estimate.value.shape
    decided = np.ones(shape, bool) if estimate.undecided is None else ~estimate.undecided
    allowance = np.zeros(shape)
    if not estimate.exact:
        # An allowance that exceeds both the value and 1 checks nothing, and must not count.
        decided = decided & ~(estimate.error > np.maximum(np.abs(estimate.value), 1))
        with np.errstate(invalid="ignore"):
            rounded_by = np.abs(widen(value) - estimate.value)
        allowance = np.where(np.isfinite(rounded_by), estimate.error + rounded_by, 0)
    return Expectation(value, allowance, np.asarray(decided))


def check_type(name: str, expected: Array, actual: Array) -> Judgement | None:
    if actual.shape != expected.shape:
        detail = f"{name} has shape {list(actual.shape)}, expected {list(expected.shape)}."
        return Judgement("wrong-shape", name, detail)
    if actual.dtype != expected.dtype:
        detail = f"{name} has dtype {actual.dtype}, expected {expected.dtype}."
        return Judgement("wrong-dtype", name, detail)
    return None


def check_values(name: str, expected: Expectation, actual: Array) -> Judgement | None:
    """Names the element that is furthest beyond its allowance."""
    # Nearly every output is right, and this is the cheapest way to see that.
    with np.errstate(all="ignore"):
        if expected.value.dtype in FLOATS:
            close = np.abs(widen(actual) - expected.value) <= expected.allowance
        else:
            close = actual == expected.value
    if all_true(close):
        return None
    excess = _excess(expected.value, actual, expected.allowance)
    wrong = (excess > 0) & expected.decided
    if not wrong.any():
        return None
    index = _worst(np.where(wrong, excess, 0))
    # PyTorch numbers the outputs that have no name, and "8[2] is 0.3" reads as nonsense.
    shown = f"Output {name!r} at " if name.isdecimal() else name
    return Judgement(
        "wrong-result",
        name,
        f"{shown}{list(index)} is {actual[index]!s}, expected {expected.value[index]!s} within "
        f"{expected.allowance[index]:.3g} ({wrong.sum()} of {wrong.size} elements are wrong).",
    )


def is_tensor(output: object) -> bool:
    return isinstance(output, np.ndarray | np.generic)


def describe_kind(output: object) -> str:
    if isinstance(output, list):
        return f"a sequence of {len(output)}"
    return "a tensor" if is_tensor(output) else "empty" if output is None else "no tensor"


def check_band(name: str, band: Band, undecided: Array, actual: Array) -> str | None:
    """Names the undecided element that is furthest beyond the reach of rounding."""
    allowance = _MARGIN * band.width + _generous_allowance(band.value)
    excess = np.where(band.bounded & undecided, _excess(band.value, actual, allowance), 0)
    if not excess.any():
        return None
    index = _worst(excess)
    return (
        f"{name}{list(index)} is {actual[index]!s}, and rounding explains only "
        f"{band.value[index]!s} within {allowance[index]:.3g} "
        f"({np.count_nonzero(excess)} of {excess.size} elements are outside)."
    )


def describe_gap(name: str, a: Any, b: Any) -> str | None:
    """How close two tools' outputs are, if they are numbers of one shape."""
    if not (is_tensor(a) and is_tensor(b) and a.shape == b.shape and a.size):
        return None
    if a.dtype not in NUMERIC or b.dtype not in NUMERIC:
        return None
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    with np.errstate(all="ignore"):
        gap = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b)).max()
    if not gap:
        return f"{name} is identical"
    if np.isnan(gap):
        return f"{name} has NaN in only one"
    return f"{name} differs by up to {gap:.3g}, in values up to {max(_peak(a), _peak(b)):.3g}"


def describe_difference(name: str, a: Any, b: Any, roughly: bool = False) -> str | None:
    """How two tools' outputs differ, if by more than any likely rounding.

    `roughly` also forgives what a jump may make of that rounding.
    """
    if describe_kind(a) != describe_kind(b):
        return f"{name} is {describe_kind(a)} in one and {describe_kind(b)} in the other."
    if isinstance(a, list):
        pairs = enumerate(zip(a, b, strict=True))
        found = (describe_difference(f"{name}[{i}]", x, y, roughly) for i, (x, y) in pairs)
        return next(filter(None, found), None)
    if not is_tensor(a) or (roughly and not _far_apart(a, b)):
        return None
    if a.shape != b.shape:
        return f"{name} has shape {list(a.shape)} in one and {list(b.shape)} in the other."
    if a.dtype not in NUMERIC and b.dtype not in NUMERIC:
        tolerance = 1e-3 if a.dtype.kind == "c" else None
        same = np.allclose(a, b, tolerance, equal_nan=True) if tolerance else np.array_equal(a, b)
        return None if same else f"{name} differs."
    if a.dtype != b.dtype:
        return f"{name} has dtype {a.dtype} in one and {b.dtype} in the other."
    excess = _excess(a, b, _generous_allowance(a))
    if not excess.any():
        return None
    index = _worst(excess)
    return (
        f"{name}{list(index)} is {a[index]!s} in one and {b[index]!s} in the other "
        f"({np.count_nonzero(excess)} of {excess.size} elements differ)."
    )


def _far_apart(a: Array, b: Array) -> bool:
    """A jump can change a length or any integer, but hardly the scale of most of a tensor."""
    if a.dtype != b.dtype or a.ndim != b.ndim:
        return True
    if a.shape != b.shape or a.dtype not in FLOATS:
        return False
    allowance = np.asarray(_MARGIN * (min(_peak(a), _peak(b)) + 1))
    return bool(2 * np.count_nonzero(_excess(a, b, allowance)) > a.size)


def _peak(array: Array) -> float:
    size = np.abs(widen(array))
    return float(np.max(size, initial=0, where=np.isfinite(size)))


def _generous_allowance(array: Array) -> Array:
    """Half of the digits, of the element and of the tensor's typical element.

    That is 0.1% in float32 and 9% in float16. A float64 kernel may use float32 coefficients.
    """
    if array.dtype not in FLOATS:
        return np.zeros(array.shape)
    size = np.nan_to_num(np.abs(widen(array)), posinf=0)
    epsilon = max(LIMITS[array.dtype].epsilon, LIMITS[FLOAT32].epsilon)
    typical = np.median(size[size > 0]) if size.any() else 0
    # The last term is for outputs that are all rounding noise around zero.
    return np.asarray(3 * epsilon**0.5 * (size + typical) + 8 * epsilon)


def _excess(expected: Array, actual: Array, allowance: Array) -> Array:
    """Each difference as a multiple of its allowance, or 0 where it is within it."""
    if expected.dtype not in FLOATS:
        return np.asarray(expected != actual, np.float64)
    expected, actual = widen(expected), widen(actual)
    with np.errstate(all="ignore"):
        distance = np.abs(actual - expected)
        same = (distance <= allowance) | (actual == expected)
        if same.all():
            return np.zeros(expected.shape)
        same |= np.isnan(actual) & np.isnan(expected)
        return np.where(same, 0, np.nan_to_num(distance / allowance, nan=np.inf))


def _worst(excess: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))
