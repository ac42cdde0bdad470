"""The perturbations that stand in for a tool's rounding, and the allowance that they imply."""

from functools import cache
from random import Random

import numpy as np

from diffbench.graphs.ir import Array

RUNS = 8
# The allowance is this many times the root mean square of the runs' deviations. Local errors are
# about four times real ones, so a false alarm needs Student's t, with 8 degrees of freedom, to
# pass 24: once in 10**8 elements.
SPREADS = 6
# Noise is at least half of the local error, so this is the least that a node's own rounding earns.
LEAST_ALLOWANCE = SPREADS / 2
# A small tensor's noise is a slice of a fixed pool, which is cheaper than fresh numbers.
_POOL_SIZE = 1 << 15


class Noise:
    """One source for a whole graph. The fixed default seed makes verdicts repeatable."""

    def __init__(self, seed: int = 0) -> None:
        self._random = Random(seed).random

    def around(self, error: Array) -> Array:
        """For each run, between half and all of `error`, with either sign."""
        size, flipped = error.size, self._random() < 0.5
        if 2 * size <= _POOL_SIZE:
            start = int(self._random() * (_POOL_SIZE - size))
            factors = _pool(flipped)[:, start : start + size]
        else:
            factors = _factors(int(self._random() * 2**53), size, flipped)
        return np.asarray(factors.reshape(RUNS, *error.shape) * error)


def _factors(seed: int, size: int, flipped: bool) -> Array:
    factors = np.random.Generator(np.random.PCG64(seed)).random((RUNS, size))
    factors -= 0.5
    # Real rounding can be biased, and a sum of independent signs would hide that.
    factors[:2] = np.abs(factors[:2]) * ([[-1], [1]] if flipped else [[1], [-1]])
    factors += np.copysign(0.5, factors)
    return factors


@cache
def _pool(flipped: bool) -> Array:
    return _factors(flipped, _POOL_SIZE, flipped)


def allowance(deviations: Array, wide_range: bool) -> Array:
    """`wide_range` is for float64 tensors, whose squares may not fit in a float64."""
    if wide_range:
        length = np.hypot.reduce(deviations, 0)
    else:
        length = np.sqrt(np.einsum("i...,i...->...", deviations, deviations))
    return np.asarray(length * (SPREADS / RUNS**0.5))
