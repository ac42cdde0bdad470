"""Operators that cut regular pieces out of a tensor."""

from itertools import accumulate, pairwise

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import INT64, LIMITS
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.ir import Array, DType, Shape, Tensor
from diffbench.graphs.rules.draws import axis_attribute, listed, some_axes, spelled
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.reach import moved
from diffbench.graphs.rules.shapes import (
    as_tensors,
    checked_axes,
    checked_axis,
    known_ints,
    with_length,
)

_CLAMPING_OPSET = 13


def _draw_step(b: Builder, length: int, dtype: DType) -> int:
    if b.chance(0.85):
        return b.choice((1, 1, -1, -1, 2, -2, 3, -3))
    return b.choice((1, -1)) * b.choice((length + 1, length + 1, int(LIMITS[dtype].largest)))


def _draw_bounds(b: Builder, length: int, step: int, dtype: DType) -> tuple[int, int]:
    """A start and an end, in any of the spellings that clamping makes equal."""

    def spell(position: int, is_start: bool) -> int:
        last = length - 1 if step < 0 else length
        first = -1 if step < 0 and not is_start else 0
        if position <= first and (position < 0 or b.chance(0.25)):
            return b.choice((-length - 1, -length - 3, int(LIMITS[dtype].lowest), -(2**31) + 1))
        if position >= last and b.chance():
            return b.choice((length, length + 2, int(LIMITS[dtype].largest), 2**31 - 1))
        return position - length if position < length and b.chance(0.3) else position

    low = 0 if b.chance(0.4) else b.integer(0, max(length - 1, 0))
    high = length if b.chance(0.4) else b.integer(min(low + 1, length), length)
    if b.chance(0.08):
        low, high = b.choice(((high, low), (low, low), (high, high)))
    start, end = (low, high) if step > 0 else (high - 1, low - 1)
    return spell(start, True), spell(end, False)


def _draw_slice(b: Builder) -> Draft:
    x, dtype = b.operand(min_rank=1), b.dtype(1)
    implicit, stepped = b.chance(0.2), b.chance(0.6)
    axes = list(range(x.rank)) if implicit else some_axes(b, x.rank)
    starts, ends, steps = [], [], []
    for axis in axes:
        length = x.shape[axis]
        steps.append(_draw_step(b, length, dtype) if stepped else 1)
        start, end = _draw_bounds(b, length, steps[-1], dtype)
        if b.opset < _CLAMPING_OPSET and steps[-1] < 0:
            start = max(start, -length)
        starts.append(start)
        ends.append(end)
    lists = (starts, ends, None if implicit else spelled(b, axes, x.rank), stepped and steps)
    return Draft([x, *[b.constant(values, dtype) if values else None for values in lists]])


def _clamped(call: Call, length: int, start: int, end: int, step: int) -> range:
    require(step != 0, "a step is 0")
    start, end = (n + length if n < 0 else n for n in (start, end))
    if step > 0:
        return range(min(max(start, 0), length), min(max(end, 0), length), step)
    # Python would select nothing here. Opset 13 spells out that the start is clamped to 0.
    if start < 0 and end < 0 and length and call.opset < _CLAMPING_OPSET:
        raise Unspecified("a backward slice starts before the first element")
    return range(min(max(start, 0), length - 1), min(max(end, -1), length - 1), step)


def _selected(
    call: Call,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> list[range]:
    """The positions that are kept along each axis."""
    first, last = known_ints(starts), known_ints(ends)
    # Opset 13 says that omitted axes are all axes, but every tool takes the leading ones.
    chosen = checked_axes(known_ints(axes) if axes else range(len(first)), x.rank)
    strides = known_ints(steps) if steps else [1] * len(first)
    require(len(first) == len(last) == len(chosen) == len(strides), "the lists differ in length")
    kept = [range(length) for length in x.shape]
    for axis, start, end, step in zip(chosen, first, last, strides, strict=True):
        kept[axis] = _clamped(call, x.shape[axis], start, end, step)
    return kept


def _slice(call: Call, x: Array, *lists: Array | None) -> Array:
    cuts = [
        slice(kept.start, None if kept.stop < 0 else kept.stop, kept.step)
        for kept in _selected(call, *as_tensors(x, *lists))
    ]
    return x[(*cuts, ...)]


movement(
    "Slice",
    draw=_draw_slice,
    shape=lambda call, *inputs: tuple(map(len, _selected(call, *inputs))),
    meaning=_slice,
    reach=moved(0),
    since=10,
)


def _chunks(length: int, count: int) -> list[int]:
    size = -(-length // count)
    return [size] * (count - 1) + [length - size * (count - 1)]


def _draw_split(b: Builder) -> Draft:
    x = b.operand(min_rank=1)
    axis = b.integer(0, x.rank - 1)
    length, attrs = x.shape[axis], axis_attribute(b, axis, x.rank)
    counts = range(2, b.settings.max_inputs + 1)
    if length and b.chance(0.4):
        uneven = b.has("num_outputs")
        fitting = [n for n in counts if (_chunks(length, n)[-1] > 0 if uneven else length % n == 0)]
        count = b.choice(fitting or [1])
        return Draft((x,), attrs | ({"num_outputs": count} if uneven else {}), count)
    count = b.integer(1, b.settings.max_inputs)
    if b.chance(0.12):
        cuts = [b.integer(0, length) for _ in range(count - 1)]
    else:
        cuts = b.sample(range(1, length), max(min(count, length - 1), 0))
    sizes = [high - low for low, high in pairwise([0, *sorted(cuts), length])]
    return listed(b, x, "split", sizes, **attrs)._replace(outputs=len(sizes))


def _split_sizes(call: Call, x: Tensor, split: Tensor | None = None) -> tuple[int, list[int]]:
    axis = checked_axis(call["axis"], x.rank)
    length, count = x.shape[axis], call.get("num_outputs")
    sizes = known_ints(split) if split else call.get("split")
    if "num_outputs" in call.schema.attributes:
        require((sizes is None) != (count is None), "give either split or num_outputs")
    if sizes is None:
        require(count or length % call.outputs == 0, "the axis does not split evenly")
        require(count in (None, call.outputs), "num_outputs is not the number of outputs")
        sizes = _chunks(length, call.outputs)
        if length and sizes[-1] <= 0:
            raise Unspecified("equal chunks leave nothing for the last output")
    require(len(sizes) == call.outputs, "there must be one size for each output")
    require(min(sizes) >= 0 and sum(sizes) == length, "the sizes do not add up to the axis")
    return axis, list(sizes)


def _split_shapes(call: Call, x: Tensor, split: Tensor | None = None) -> list[Shape]:
    axis, sizes = _split_sizes(call, x, split)
    return [with_length(x.shape, axis, size) for size in sizes]


def _split(call: Call, x: Array, split: Array | None = None) -> list[Array]:
    axis, sizes = _split_sizes(call, *as_tensors(x, split))
    return np.split(x, list(accumulate(sizes[:-1])), axis)


movement("Split", draw=_draw_split, shape=_split_shapes, meaning=_split, reach=moved(0), since=2)


def _draw_trilu(b: Builder) -> Draft:
    x = b.operand(min_rank=2)
    rows, columns = x.shape[-2:]
    domain = b.choice((Domain(-1, 1), Domain(-rows - 1, columns + 1)))
    k = b.shaped(INT64, (), domain) if b.chance(0.75) else None
    return Draft((x, k), b.optional(upper=int(b.chance(0.3))))


def _trilu_shape(call: Call, x: Tensor, k: Tensor | None = None) -> Shape:
    require(x.rank >= 2, "the input must hold matrices")
    require(k is None or k.shape in ((), (1,)), "k must be a scalar")
    return x.shape


def _trilu(call: Call, x: Array, k: Array | None = None) -> Array:
    diagonals = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    edge = 0 if k is None else k.item()
    kept = diagonals >= edge if call["upper"] else diagonals <= edge
    return np.where(kept, x, np.zeros((), x.dtype))


movement("Trilu", draw=_draw_trilu, shape=_trilu_shape, meaning=_trilu, reach=moved(0))
