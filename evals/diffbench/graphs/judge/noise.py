"""The perturbations that stand in for a tool's rounding, and the allowance that they imply."""

import numpy as np

from diffbench.graphs.ir import Array

RUNS = 8
# The allowance is this many times the root mean square of the runs' deviations. Local errors are
# about four times real ones, so a false alarm needs Student's t, with 8 degrees of freedom, to
# pass 24: once in 10**8 elements.
SPREADS = 6
# Noise is at least half of the local error, so this is the least that a node's own rounding earns.
LEAST_ALLOWANCE = SPREADS / 2


class Noise:
    """One source for a whole graph. The fixed default seed makes verdicts repeatable."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.Generator(np.random.PCG64(seed))

    def around(self, error: Array) -> Array:
        """For each run, between half and all of `error`, with either sign."""
        noise = self._rng.random((RUNS, *error.shape))
        noise -= 0.5
        # Real rounding can be biased, and a sum of independent signs would hide that.
        bias = np.abs(noise[:2]) * (1 if self._rng.random() < 0.5 else -1)
        noise[0], noise[1] = bias[0], -bias[1]
        noise += np.copysign(0.5, noise)
        noise *= error
        return noise


def allowance(deviations: Array, wide_range: bool) -> Array:
    """`wide_range` is for float64 tensors, whose squares may not fit in a float64."""
    if wide_range:
        length = np.hypot.reduce(deviations, 0)
    else:
        length = np.sqrt(np.einsum("i...,i...->...", deviations, deviations))
    return np.asarray(length * (SPREADS / RUNS**0.5))
