"""Operators that read elements at indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft
from diffbench.graphs.errors import require
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import (
    axis_attribute,
    bounded_operand,
    bulk,
    fitted,
    index_domain,
    room,
)
from diffbench.graphs.rules.indices import (
    checked_indices,
    draw_element_indices,
    draw_index_tuples,
    element_coordinates,
    require_element_indices,
    tuple_coordinates,
)
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.shapes import checked_axis, with_length


def _draw_gather(b: Builder) -> Draft:
    x = bounded_operand(b, min_rank=1)
    axis = b.integer(0, x.rank - 1)
    length, attrs = x.shape[axis], axis_attribute(b, axis, x.rank)
    if not length:
        return Draft((x, b.shaped(b.dtype(1), (0,))), attrs)
    budget = room(with_length(x.shape, axis, 1))
    most = 0 if b.chance(0.25) else max(min(b.settings.max_rank + 1 - x.rank, 3), 1)
    indices = b.operand(
        1,
        max_rank=most,
        where=lambda shape: bulk(shape) <= budget,
        new=lambda: fitted(b.shape(0, most), budget),
        domain=index_domain(b, length),
    )
    return Draft((x, indices), attrs)


def _gather_shape(call: Call, x: Tensor, indices: Tensor) -> Shape:
    axis = checked_axis(call["axis"], x.rank)
    return x.shape[:axis] + indices.shape + x.shape[axis + 1 :]


def _gather(call: Call, x: Array, indices: Array) -> Any:
    return x.take(checked_indices(indices, x.shape[call["axis"]]), call["axis"])


def _gather_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    trailing = masks[0].ndim - 1 - checked_axis(call["axis"], masks[0].ndim)
    return _gather(call, masks[0], values[1]) | masks[1].reshape(masks[1].shape + (1,) * trailing)


movement(
    "Gather",
    draw=_draw_gather,
    shape=_gather_shape,
    meaning=_gather,
    reach=_gather_reach,
    since=1,
)


def _draw_gather_elements(b: Builder) -> Draft:
    x = bounded_operand(b, min_rank=1)
    axis = b.integer(0, x.rank - 1)
    return Draft((x, draw_element_indices(b, x.shape, axis)), axis_attribute(b, axis, x.rank))


def _gather_elements_shape(call: Call, x: Tensor, indices: Tensor) -> Shape:
    require_element_indices(x.shape, indices.shape, call["axis"])
    return indices.shape


def _gather_elements(call: Call, x: Array, indices: Array) -> Any:
    return x[element_coordinates(x.shape, indices, call["axis"])]


movement(
    "GatherElements",
    draw=_draw_gather_elements,
    shape=_gather_elements_shape,
    meaning=_gather_elements,
    reach=lambda call, masks, values: _gather_elements(call, masks[0], values[1]) | masks[1],
)


def _draw_gather_nd(b: Builder) -> Draft:
    x = b.operand(min_rank=1, nonempty=True)
    batch = b.integer(0, x.rank - 1) if b.has("batch_dims") and b.chance() else 0
    indices = draw_index_tuples(b, x.shape, batch, b.integer(1, x.rank - batch))
    return Draft((x, indices), {"batch_dims": batch} if batch else b.optional(batch_dims=0))


def _gather_nd_shape(call: Call, x: Tensor, indices: Tensor) -> Shape:
    batch = call.get("batch_dims", 0)
    require(0 <= batch < min(x.rank, indices.rank), "batch_dims is out of range")
    require(x.shape[:batch] == indices.shape[:batch], "the batch axes differ")
    require(1 <= indices.shape[-1] <= x.rank - batch, "the index tuples have the wrong length")
    return indices.shape[:-1] + x.shape[batch + indices.shape[-1] :]


def _gather_nd(call: Call, x: Array, indices: Array) -> Any:
    return x[tuple_coordinates(x.shape, indices, call.get("batch_dims", 0))]


def _gather_nd_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    data, tuples = _gather_nd(call, masks[0], values[1]), masks[1].any(-1)
    return data | np.reshape(tuples, tuples.shape + (1,) * (data.ndim - tuples.ndim))


movement(
    "GatherND",
    draw=_draw_gather_nd,
    shape=_gather_nd_shape,
    meaning=_gather_nd,
    reach=_gather_nd_reach,
)
