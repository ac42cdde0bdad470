"""The values that an operand should have, and leaves that have them."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from diffbench.graphs.dtypes import FLOATS, LIMITS
from diffbench.graphs.ir import Array, DType, Shape


class Domain(NamedTuple):
    """A closed interval, perhaps without zero."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    # Other values make the model invalid (an index) or may trap (an integer divisor). Otherwise
    # they only make the result NaN or undecided, and a strategy may take that risk.
    required: bool = False

    def holds(self, values: Array) -> bool:
        inside = (values >= self.low) & (values <= self.high)
        return bool(inside.all() and (not self.nonzero or values.all()))


ANY = Domain()
NON_NEGATIVE = Domain(low=0)
NONZERO = Domain(nonzero=True)

# How far an open end of a domain reaches: past the bends of the activations, and yet a few
# products in a row do not overflow.
_FLOAT_SPAN = 3.0
_INTEGER_SPAN = 7
# A nonzero float keeps this share of the interval's end away from zero, so quotients stay modest.
_GAP = 0.05
_POOL_SIZE = 1 << 14


def leaf_values(dtype: DType, shape: Shape, domain: Domain, position: float) -> Array:
    """A read-only array. `position`, in [0, 1), chooses among the possible ones.

    It is a slice of a fixed pool, which costs a tenth of what drawing fresh numbers does.
    """
    pool, size = _pool(dtype, domain), math.prod(shape)
    if 2 * size > _POOL_SIZE:
        values = _spread(_uniform(int(position * 2**53), size), dtype, domain)
        return values.reshape(shape)
    start = int(position * (_POOL_SIZE - size))
    return pool[start : start + size].reshape(shape)


@lru_cache(maxsize=256)
def _pool(dtype: DType, domain: Domain) -> Array:
    return _spread(_shared_uniform(), dtype, domain)


@cache
def _shared_uniform() -> Array:
    return _uniform(0, _POOL_SIZE)


def _uniform(seed: int, size: int) -> Array:
    # NumPy promises that a bit generator's raw stream never changes, unlike its distributions.
    return np.asarray((np.random.PCG64(seed).random_raw(size) >> np.uint64(11)) * 2.0**-53)


def _spread(uniform: Array, dtype: DType, domain: Domain) -> Array:
    span = _FLOAT_SPAN if dtype in FLOATS else _INTEGER_SPAN
    low = domain.low if domain.low > -math.inf else min(-span, domain.high - span)
    high = domain.high if domain.high < math.inf else max(span, low + span)
    low, high = max(low, LIMITS[dtype].lowest), min(high, LIMITS[dtype].largest)
    if dtype in FLOATS:
        values = low + uniform * (high - low)
        if domain.nonzero:
            values = values * (1 - _GAP) + _GAP * np.where(values < 0, low, high)
    else:
        low, high = math.ceil(low), math.floor(high)
        values = low + np.floor(uniform * (high - low + 1))
        if domain.nonzero:
            values[values == 0] = high or low
    result: Array = values.astype(dtype)
    result.flags.writeable = False
    return result
