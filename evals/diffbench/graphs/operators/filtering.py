"""Operators whose output's shape depends on the data."""

from math import prod

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import BOOL, FLOATS
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import bulk, coarse_constant, fitted
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.reach import moved
from diffbench.graphs.rules.shapes import checked_axis, known, known_list, with_length

# Any number will do, but only a tensor whose value the builder knows can be shown to hold one.
_KNOWN = Domain(required=True)
_KNOWN_AND_SMALL = Domain(-1, 1, required=True)


def _draw_known(b: Builder, min_rank: int, budget: int) -> Tensor:
    def new() -> Shape:
        return fitted(b.shape(min_rank), budget)

    dtype = b.dtype()
    # Random floats are never zero, and never equal.
    if dtype in FLOATS and b.chance(0.6):
        return coarse_constant(b, dtype, new())
    return b.operand(
        min_rank=min_rank,
        where=lambda shape: bulk(shape) <= budget,
        new=new,
        domain=_KNOWN if b.chance(0.7) else _KNOWN_AND_SMALL,
    )


def _non_zero(call: Call, x: Array) -> Array:
    return np.argwhere(x).T


declare(
    "NonZero",
    draw=lambda b: Draft((_draw_known(b, 0, MAX_ELEMENTS // b.settings.max_rank),)),
    shape=lambda call, x: (x.rank, int(np.count_nonzero(known(x)))),
    meaning=_non_zero,
    specials=Specials.ALL,
    since=9,
)


def _draw_unique(b: Builder) -> Draft:
    x = _draw_known(b, 1, MAX_ELEMENTS)
    attrs = b.optional(sorted=b.integer(0, 1))
    if prod(x.shape) and b.chance():
        attrs["axis"] = b.axis(x.rank)
    return Draft((x,), attrs, b.choice((1, 2, 3, 4, 4)))


def _unique(call: Call, x: Array) -> list[Array]:
    axis = call.get("axis")
    if axis is None:
        x, axis = x.ravel(), 0
    axis = checked_axis(axis, x.ndim)
    rows = np.moveaxis(x, axis, 0).reshape(x.shape[axis], prod(with_length(x.shape, axis, 1)))
    if not rows.shape[1]:
        raise Unspecified("empty slices may be equal or not")
    order = np.lexsort(rows.T[::-1])
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
    firsts, inverse = order[is_first], (is_first.cumsum() - 1)[order.argsort()]
    if not call["sorted"]:
        firsts, inverse = np.sort(firsts), firsts.argsort().argsort()[inverse]
    return [x.take(firsts, axis), firsts, inverse, np.bincount(inverse)]


def _unique_shapes(call: Call, x: Tensor) -> list[Shape]:
    values = known(x)
    if x.dtype in FLOATS and np.isnan(values).any():
        raise Unspecified("NaNs may be equal or not")
    return [y.shape for y in _unique(call, values)]


declare("Unique", draw=_draw_unique, shape=_unique_shapes, meaning=_unique, specials=Specials.ALL)


def _draw_compress(b: Builder) -> Draft:
    x = b.operand(min_rank=1)
    attrs = b.optional(axis=b.axis(x.rank))
    length = x.shape[attrs["axis"]] if attrs else prod(x.shape)
    if length and b.chance(0.3):
        length = b.integer(1, length)
    return Draft((x, b.shaped(BOOL, (length,), _KNOWN)), attrs)


def _compressed(call: Call, x: Tensor, condition: Tensor) -> Shape:
    require(x.rank, "the input needs at least one axis")
    shape = x.shape if "axis" in call.attrs else (prod(x.shape),)
    axis, kept = checked_axis(call.get("axis", 0), len(shape)), known_list(condition)
    if kept[shape[axis] :].any():
        raise Unspecified("the condition selects beyond the end")
    return with_length(shape, axis, int(np.count_nonzero(kept)))


movement(
    "Compress",
    draw=_draw_compress,
    shape=_compressed,
    meaning=lambda call, x, condition: x.take(np.flatnonzero(condition), call.get("axis")),
    reach=moved(0),
    since=9,
)
