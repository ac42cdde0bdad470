"""Turns what was computed for one output into an estimate, by rules that all operators share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call, Specials
from diffbench.graphs.dtypes import FLOAT64, FLOATS, LIMITS, working_dtype
from diffbench.graphs.estimate import NO_ERROR, Estimate, all_true
from diffbench.graphs.ir import Array, DType
from diffbench.graphs.judge.noise import LEAST_ALLOWANCE, Noise, allowance

# Past this, float64 no longer holds every integer.
_EXACT_INTEGERS = 2.0**53


@dataclass(slots=True)
class Evidence:
    value: Array
    undecided: Array | None = None
    rounding: Any = None  # from the operator's error rule
    rightly_infinite: Any = np.False_
    stored_only: Array | None = None
    samples: Array | None = None  # the meaning of each run's perturbed inputs
    probes: list[Array] = field(default_factory=list)  # pairs, at both ends of an input's error

    def doubt(self, mask: Any) -> None:
        if mask is None or not np.count_nonzero(mask):
            return
        if self.undecided is None:
            self.undecided = np.zeros(self.value.shape, bool)
        np.logical_or(self.undecided, mask, out=self.undecided)


def settle(
    call: Call,
    dtype: DType,
    found: Evidence,
    inputs: Sequence[Estimate | None],
    noise: Noise | None,
) -> Estimate:
    if not found.value.size:
        return Estimate(dtype, np.empty(found.value.shape, working_dtype(dtype)), NO_ERROR)
    if dtype not in FLOATS:
        return _settle_discrete(dtype, found)
    y = found.value = found.value.astype(np.float64, copy=False)
    finite = np.isfinite(y)
    all_finite = all_true(finite)
    if not all_finite and call.operator.specials is not Specials.ALL:
        found.doubt(np.isnan(y))

    local = _local_error(call, dtype, found, finite, all_finite)
    samples, error = found.samples, NO_ERROR
    if local is not None:
        error = np.asarray(LEAST_ALLOWANCE * local)
        if noise:
            samples = (y if samples is None else samples) + noise.around(local)
    if samples is not None:
        spread = allowance(_deviations(samples, y, all_finite), wide_range=dtype == FLOAT64)
        found.doubt(~np.isfinite(spread))
        error = np.asarray(np.maximum(spread, error))
    if found.rounding is not None:
        found.doubt(_overflows(dtype, found, error, inputs))
    if found.undecided is not None and error is not NO_ERROR:
        error = np.where(found.undecided, 0, error)
    if not np.count_nonzero(error):
        samples, error = None, NO_ERROR
    given = call.operator.copies and all(x.given for x in inputs if x and x.dtype in FLOATS)
    return Estimate(dtype, y, error, found.undecided, samples, given, found.stored_only)


def _settle_discrete(dtype: DType, found: Evidence) -> Estimate:
    y = found.value
    for rows in (found.samples, *found.probes):
        if rows is not None:
            found.doubt((rows != y).any(0))
    if y.dtype.kind == "f":
        lowest, largest, _, _ = LIMITS[dtype]
        fits = (y == np.rint(y)) & (np.abs(y) < _EXACT_INTEGERS) & (y >= lowest) & (y <= largest)
        found.doubt(~fits)
        y = np.where(fits, y, 0)
    return Estimate(dtype, y.astype(working_dtype(dtype), copy=False), NO_ERROR, found.undecided)


def _local_error(
    call: Call, dtype: DType, found: Evidence, finite: Array, all_finite: bool
) -> Array | None:
    """The absolute error that this node adds, or None for none."""
    y, local = found.value, None
    if found.rounding is not None:
        _, _, epsilon, tiny = LIMITS[dtype]
        # In float64 the judge rounds as much as the tool, and the errors add up.
        unit = 2 * epsilon if dtype == FLOAT64 else epsilon
        # Any result that is rounded may also be flushed to zero.
        local = found.rounding * unit + np.sign(found.rounding) * tiny
    for pair in found.probes:
        below, above = _deviations(pair, y, all_finite)
        if call.operator.jumps:
            found.doubt((below != 0) | (above != 0))
            continue
        # Samples follow a straight line well, but all eight can miss a kink, such as Relu's just
        # above its input. What the two probes do not cancel is the departure from a line.
        bend = np.abs(below + above)
        if not all_finite:
            found.doubt(~finite & (bend != 0))
        local = bend / LEAST_ALLOWANCE + (0 if local is None else local)
    if local is None:
        return None
    bounded = np.isfinite(local)
    if all_finite and np.shape(local) == y.shape and all_true(bounded):
        return np.asarray(local)
    found.doubt(finite & ~bounded)
    return np.where(finite & bounded, local, 0)


def _deviations(rows: Array, y: Array, all_finite: bool) -> Array:
    """`rows - y`, where the same infinity, or NaN again, is no deviation."""
    if all_finite:
        return np.asarray(rows - y)
    return np.where((rows == y) | (np.isnan(rows) & np.isnan(y)), 0, rows - y)


def _overflows(
    dtype: DType, found: Evidence, error: Array, inputs: Sequence[Estimate | None]
) -> Any:
    """Where one tool may overflow while another, which keeps more range, does not."""
    _, largest, epsilon, _ = LIMITS[dtype]
    size = np.abs(found.value)
    over = size + error > largest
    if not np.count_nonzero(over):
        return None

    def at_limit(magnitude: Array) -> Any:
        return np.abs(magnitude - largest) <= largest * (epsilon / 4)

    # An attention mask holds the lowest finite number, and adding a score rounds back to it.
    if any(x and at_limit(np.abs(x.value)).any() for x in inputs):
        over = over & ~at_limit(size)
    rightly_infinite = np.isinf(size) & found.rightly_infinite
    # An infinite term hides whether the finite ones overflow the other way, which would give NaN.
    if any(x and _has_huge_finite(x.value, largest) for x in inputs):
        rightly_infinite = rightly_infinite & ~np.isnan(found.rounding)
    return over & ~rightly_infinite


def _has_huge_finite(x: Array, largest: float) -> bool:
    return bool(np.abs(x[np.isfinite(x)]).sum() > largest / 2)
