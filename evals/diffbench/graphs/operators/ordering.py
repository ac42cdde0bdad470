"""Operators that rank the elements along an axis."""

from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.dtypes import FLOATS
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import axis_attribute, coarse_constant
from diffbench.graphs.rules.reach import along_axis
from diffbench.graphs.rules.shapes import checked_axis, known_scalar, with_length


def _draw_ranked(b: Builder) -> tuple[Tensor, int]:
    """An operand, and an axis of it that is not empty."""
    if b.chance(0.1):
        x = coarse_constant(b, b.dtype(), b.shape(1, least=1))
    else:
        x = b.operand(min_rank=1, where=any, new=lambda: b.shape(1, least=1))
    return x, b.choice([axis for axis, length in enumerate(x.shape) if length])


def _keys(x: Array, largest: bool) -> Array:
    """What to sort in ascending order. Negating the lowest integer would overflow."""
    if not largest:
        return x
    return -x if x.dtype in FLOATS else ~x


def _draw_arg(b: Builder) -> Draft:
    x, axis = _draw_ranked(b)
    attrs = b.optional(keepdims=b.integer(0, 1), select_last_index=int(b.chance(0.7)))
    return Draft((x,), attrs | axis_attribute(b, axis, x.rank))


def _arg_shape(call: Call, x: Tensor) -> Shape:
    axis = checked_axis(call["axis"], x.rank)
    if not x.shape[axis]:
        raise Unspecified("an empty axis has no extreme")
    return x.shape[:axis] + (1,) * bool(call["keepdims"]) + x.shape[axis + 1 :]


def _arg(name: str, largest: bool) -> None:
    def meaning(call: Call, x: Array) -> Any:
        axis, keep, keys = call["axis"], bool(call["keepdims"]), _keys(x, largest)
        if not call.get("select_last_index"):
            return keys.argmin(axis, keepdims=keep)
        return x.shape[axis] - 1 - np.flip(keys, axis).argmin(axis, keepdims=keep)

    def doubt(call: Call, y: Array, x: Estimate) -> Any:
        if x.exact:
            return None
        axis, keep, keys = call["axis"], bool(call["keepdims"]), _keys(x.value, largest)
        contends = keys - x.error <= (keys + x.error).min(axis, keepdims=True)
        # A tie between exact values is settled by position.
        inexact = (contends & (x.error > 0)).any(axis, keepdims=keep)
        return inexact & (contends.sum(axis, keepdims=keep) > 1)

    declare(
        name,
        draw=_draw_arg,
        shape=_arg_shape,
        meaning=meaning,
        doubt=doubt,
        reach=along_axis,
        specials=Specials.INFINITIES,
        since=1,
    )


_arg("ArgMax", largest=True)
_arg("ArgMin", largest=False)


def _draw_top_k(b: Builder) -> Draft:
    x, axis = _draw_ranked(b)
    length = x.shape[axis]
    k = b.choice((1, length, b.integer(1, length), b.integer(1, length)))
    # Unsorted results have no right order, unless there is only one.
    attrs = b.optional(largest=b.integer(0, 1), sorted=int(b.chance(0.5 if k == 1 else 0.97)))
    return Draft((x, b.constant([k])), attrs | axis_attribute(b, axis, x.rank), 2)


def _top_k_shape(call: Call, x: Tensor, k: Tensor) -> Shape:
    require(k.shape == (1,), "k must be a list of one number")
    axis, count = checked_axis(call["axis"], x.rank), known_scalar(k)
    require(0 <= count <= x.shape[axis], "k is out of range")
    return with_length(x.shape, axis, count)


def _order(call: Call, x: Array) -> Array:
    return _keys(x, call["largest"]).argsort(call["axis"], kind="stable")


def _top_k(call: Call, x: Array, k: Array) -> list[Array]:
    indices = _order(call, x).take(np.arange(k.item()), call["axis"])
    return [np.take_along_axis(x, indices, call["axis"]), indices]


def _overlaps_neighbours(keys: Array, error: Array) -> Any:
    """Which keys, sorted along the first axis, may change places with another."""
    low, high = keys - error, keys + error
    nothing = np.full_like(keys[:1], np.nan)

    def overlaps(among: Array | bool) -> Any:
        before = np.fmax.accumulate(np.where(among, high, np.nan)[:-1])
        after = np.fmin.accumulate(np.where(among, low, np.nan)[:0:-1])[::-1]
        return (np.concatenate([nothing, before]) >= low) | (
            np.concatenate([after, nothing]) <= high
        )

    # A tie between exact values is settled by position.
    return np.where(error > 0, overlaps(True), overlaps(error > 0))


def _top_k_doubt(call: Call, y: list[Array], x: Estimate, k: Estimate) -> Any:
    count, axis = k.value.item(), call["axis"]
    if count > 1 and not call["sorted"]:
        return np.True_
    if x.exact or not y[0].size:
        return None
    order = _order(call, x.value)
    keys, error = (
        np.moveaxis(np.take_along_axis(array, order, axis), axis, 0)
        for array in (_keys(x.value, call["largest"]), x.error)
    )
    return [None, np.moveaxis(_overlaps_neighbours(keys, error)[:count], 0, axis)]


declare(
    "TopK",
    draw=_draw_top_k,
    shape=_top_k_shape,
    meaning=_top_k,
    doubt=_top_k_doubt,
    reach=along_axis,
    specials=Specials.INFINITIES,
    monotone=True,
)
