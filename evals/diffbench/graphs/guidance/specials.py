"""Leaves that hold the values at which implementations tend to part ways."""

from functools import cache
from math import inf, isnan, nan

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.domains import Domain, leaf_values
from diffbench.graphs.dtypes import BOOL, FLOAT64, FLOATS, LIMITS
from diffbench.graphs.ir import Array, DType, Shape

_SMALL = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, -1.5, 2.0, -2.0, 2.5, -2.5, 3.0, 6.0)
# Where a naive exponential overflows, in float16 and in float32.
_LARGE = (12.0, -12.0, 20.0, -20.0, 100.0, -100.0, 1000.0, -1000.0)
# One family to a leaf: many operators specify infinities and leave NaN open.
_FLOAT_FAMILIES = (_SMALL, _SMALL, _LARGE, (inf, -inf), (inf, -inf, 0.0), (nan, inf, -inf))
# The first integers that float32, int32, uint32 and float64 cannot hold.
_PAST_A_LIMIT = (2**24 + 1, 2**31, 2**32 + 1, 2**53 + 1, 2**53 + 3, 2**63 + 1)
_UNIFORM = (0, 0, 1, 1, 1, -1, 2, 0.5)
_UNIT = Domain(0, 1)


def with_specials(b: Builder, values: Array, domain: Domain) -> Array:
    """`values`, with some or all replaced by special ones that lie in the domain."""
    specials = b.choice(_families(values.dtype, domain))
    if not specials.size:
        return values
    # Replacing every element also gives ties.
    share = 1.0 if b.chance(0.25) else 0.4
    where = leaf_values(FLOAT64, values.shape, _UNIT, b.random()) / share
    chosen = specials[(where * len(specials)).astype(int) % len(specials)]
    return np.where(where < 1, chosen, values)


def uniform(b: Builder, dtype: DType, shape: Shape, domain: Domain) -> Array | None:
    """One plain value throughout, or None if the domain has no such value."""
    options = _inside(_UNIFORM, dtype, domain)
    return np.full(shape, options[b.integer(0, len(options) - 1)]) if options.size else None


def _families(dtype: DType, domain: Domain) -> list[Array]:
    families = _FLOAT_FAMILIES if dtype in FLOATS else _integer_families(dtype)
    return [_inside(family, dtype, domain) for family in families]


@cache
def _integer_families(dtype: DType) -> tuple[tuple[float, ...], ...]:
    if dtype == BOOL:
        return (0,), (1,)
    lowest, largest, _, _ = LIMITS[dtype]
    extremes = (lowest, lowest + 1, largest - 1, largest, largest // 2 + 1)
    large = (*_PAST_A_LIMIT, *[-n for n in _PAST_A_LIMIT], 100, -100, 255, 256)
    return (0, 1, -1), extremes, large


def _inside(numbers: tuple[float, ...], dtype: DType, domain: Domain) -> Array:
    lowest, largest, _, _ = LIMITS[dtype]
    kept = [
        n
        for n in numbers
        if not (n < domain.low or n > domain.high or (domain.nonzero and n == 0))
        and (not isnan(n) or (domain.high == inf and not domain.required))
        and (dtype in FLOATS or (n == int(n) and lowest <= n <= largest))
    ]
    return np.array(kept, dtype)
