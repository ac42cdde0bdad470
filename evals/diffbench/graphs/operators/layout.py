"""Operators that rearrange elements and change none."""

from math import prod

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import INT64
from diffbench.graphs.errors import require
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import bounded_operand, fitted, room, unary
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.reach import moved
from diffbench.graphs.rules.shapes import (
    along,
    as_tensors,
    broadcast,
    checked_axis,
    known_ints,
    same_shape,
)

movement("Identity", draw=unary(), shape=same_shape, meaning=lambda call, x: x, since=1)


def _draw_flatten(b: Builder) -> Draft:
    x = b.operand()
    attrs = {"axis": b.integer(-x.rank, x.rank)}
    return Draft((x,), b.optional(**attrs) if x.rank else attrs)


def _flattened(call: Call, x: Tensor | Array) -> Shape:
    axis = call["axis"]
    require(abs(axis) <= len(x.shape), "the axis is out of range")
    return prod(x.shape[:axis]), prod(x.shape[axis:])


movement(
    "Flatten",
    draw=_draw_flatten,
    shape=_flattened,
    meaning=lambda call, x: x.reshape(_flattened(call, x)),
    since=1,
)


def _draw_transpose(b: Builder) -> Draft:
    x = b.operand()
    if not x.rank or b.chance(0.15):
        return Draft((x,))
    order = list(range(x.rank))
    if b.chance():
        return Draft((x,), {"perm": tuple(b.sample(order, x.rank))})
    # Optimizers look for one moved axis: the last two swapped, or the channels put first or last.
    last = x.rank - 1
    source, target = b.choice(((last, last - 1), (last, 1), (min(1, last), last), (0, 1)))
    order.insert(target, order.pop(source))
    return Draft((x,), {"perm": tuple(order)})


def _transposed(call: Call, x: Tensor) -> Shape:
    order = call.get("perm", range(x.rank)[::-1])
    require(sorted(order) == list(range(x.rank)), "perm must list every axis once")
    return tuple([x.shape[axis] for axis in order])


movement(
    "Transpose",
    draw=_draw_transpose,
    shape=_transposed,
    meaning=lambda call, x: x.transpose(call.get("perm")),
    since=1,
)


def _draw_expand(b: Builder) -> Draft:
    x = bounded_operand(b)
    added = b.integer(0, max(min(b.settings.max_rank - x.rank, 2), 0))
    padded = (1,) * added + x.shape
    stretched = fitted([b.length() if n == 1 else 1 for n in padded], room(x.shape))
    # The target may have a 1 where the input is longer, and fewer axes.
    target = [m if n == 1 or b.chance(0.3) else n for m, n in zip(stretched, padded, strict=True)]
    return Draft((x, b.constant(target[b.integer(0, len(target)) if b.chance(0.2) else 0 :])))


def _expanded(call: Call, x: Tensor, shape: Tensor) -> Shape:
    target = known_ints(shape)
    require(min(target, default=0) >= 0, "a length is negative")
    return broadcast(x.shape, tuple(target))


movement(
    "Expand",
    draw=_draw_expand,
    shape=_expanded,
    meaning=lambda call, x, shape: np.broadcast_to(x, _expanded(call, *as_tensors(x, shape))),
    reach=moved(0),
    since=8,
)


def _draw_tile(b: Builder) -> Draft:
    x = b.operand()
    repeats = [min(b.length(), 4) if b.chance() else 1 for _ in x.shape]
    return Draft((x, b.constant(fitted(repeats, room(x.shape)))))


def _tiled(call: Call, x: Tensor, repeats: Tensor) -> Shape:
    counts = known_ints(repeats)
    require(len(counts) == x.rank, "there must be one count for each axis")
    require(min(counts, default=0) >= 0, "a count is negative")
    return tuple([length * count for length, count in zip(x.shape, counts, strict=True)])


movement(
    "Tile",
    draw=_draw_tile,
    shape=_tiled,
    meaning=lambda call, x, repeats: np.tile(x, repeats.tolist()),
    reach=moved(0),
    since=6,
)


def _draw_concat(b: Builder) -> Draft:
    first = b.operand(min_rank=1)
    rank = first.rank
    axis = b.integer(0, rank - 1)
    head, tail = first.shape[:axis], first.shape[axis + 1 :]
    inputs = [first] + [
        b.operand(
            dtype=first.dtype,
            min_rank=rank,
            max_rank=rank,
            where=lambda shape: shape[:axis] == head and shape[axis + 1 :] == tail,
            new=lambda: (*head, b.length(), *tail),
        )
        for _ in range(b.arity() - 1)
    ]
    return Draft(inputs, {"axis": b.spell_axis(axis, rank)})


def _concat_shape(call: Call, first: Tensor, *others: Tensor) -> Shape:
    axis = checked_axis(call["axis"], first.rank)
    head, length, tail = first.shape[:axis], first.shape[axis], first.shape[axis + 1 :]
    for x in others:
        require(
            x.rank == first.rank and x.shape[:axis] == head and x.shape[axis + 1 :] == tail,
            "the inputs differ along another axis",
        )
        length += x.shape[axis]
    return (*head, length, *tail)


movement(
    "Concat",
    draw=_draw_concat,
    shape=_concat_shape,
    meaning=lambda call, *inputs: np.concatenate(inputs, call["axis"]),
    since=4,
)


def _draw_space_to_depth(b: Builder) -> Draft:
    block = b.integer(1, min(3, b.settings.max_length))

    def whole_blocks() -> Shape:
        blocks = [max(b.length() // block, 1) for _ in range(2)]
        batch, channels, rows, columns = fitted((*b.shape(2, 2), *blocks), room((block, block)))
        return batch, channels, rows * block, columns * block

    x = b.operand(
        min_rank=4,
        max_rank=4,
        where=lambda shape: shape[2] % block == shape[3] % block == 0,
        new=whole_blocks,
    )
    return Draft((x,), {"blocksize": block, **b.optional(mode=b.choice(("DCR", "CRD")))})


def _block_size(call: Call, x: Tensor | Array) -> int:
    require(len(x.shape) == 4, "the input must have rank 4")
    require(call.get("mode", "DCR") in ("DCR", "CRD"), "the mode must be DCR or CRD")
    require(call["blocksize"] > 0, "the block size must be positive")
    return int(call["blocksize"])


def _space_to_depth_shape(call: Call, x: Tensor | Array) -> Shape:
    block = _block_size(call, x)
    batch, channels, height, width = x.shape
    require(height % block == width % block == 0, "the blocks do not tile the input")
    return batch, channels * block * block, height // block, width // block


def _space_to_depth(call: Call, x: Array) -> Array:
    block, shape = call["blocksize"], _space_to_depth_shape(call, x)
    blocks = x.reshape(*x.shape[:2], shape[2], block, shape[3], block)
    depth = (3, 5, 1) if call.get("mode", "DCR") == "DCR" else (1, 3, 5)
    return blocks.transpose(0, *depth, 2, 4).reshape(shape)


movement(
    "SpaceToDepth",
    draw=_draw_space_to_depth,
    shape=_space_to_depth_shape,
    meaning=_space_to_depth,
    since=1,
)


def _draw_depth_to_space(b: Builder) -> Draft:
    block = b.choice((1, 2, 2, 2, 3))

    def whole_blocks() -> Shape:
        batch, channels, *image = fitted(b.shape(4, 4), room((block, block)))
        return batch, channels * block * block, *image

    x = b.operand(
        min_rank=4, max_rank=4, where=lambda shape: shape[1] % block**2 == 0, new=whole_blocks
    )
    return Draft((x,), {"blocksize": block, **b.optional(mode=b.choice(("DCR", "CRD", "CRD")))})


def _depth_to_space_shape(call: Call, x: Tensor | Array) -> Shape:
    block = _block_size(call, x)
    batch, channels, height, width = x.shape
    require(channels % block**2 == 0, "the channels do not fill whole blocks")
    return batch, channels // block**2, height * block, width * block


def _depth_to_space(call: Call, x: Array) -> Array:
    block, shape = call["blocksize"], _depth_to_space_shape(call, x)
    if call.get("mode", "DCR") == "DCR":
        depth, order = (block, block, shape[1]), (0, 3, 4, 1, 5, 2)
    else:
        depth, order = (shape[1], block, block), (0, 1, 4, 2, 5, 3)
    return x.reshape(len(x), *depth, *x.shape[2:]).transpose(order).reshape(shape)


movement(
    "DepthToSpace",
    draw=_draw_depth_to_space,
    shape=_depth_to_space_shape,
    meaning=_depth_to_space,
    since=1,
)


def _draw_reverse_sequence(b: Builder) -> Draft:
    x, time = b.operand(min_rank=2), b.integer(0, 1)
    longest = x.shape[time]
    domain = Domain(min(int(b.chance(0.8)), longest), longest, required=True)
    attrs = {"time_axis": time, "batch_axis": 1 - time}
    lengths = b.shaped(INT64, (x.shape[1 - time],), domain)
    return Draft((x, lengths), attrs if time else b.optional(**attrs))


def _reverse_sequence_shape(call: Call, x: Tensor, lengths: Tensor) -> Shape:
    require(x.rank >= 2, "the input needs a time axis and a batch axis")
    require({call["time_axis"], call["batch_axis"]} == {0, 1}, "the axes must be 0 and 1")
    require(lengths.shape == (x.shape[call["batch_axis"]],), "each sequence needs a length")
    return x.shape


def _reverse_sequence(call: Call, x: Array, lengths: Array) -> Array:
    time = call["time_axis"]
    require(((lengths >= 0) & (lengths <= x.shape[time])).all(), "a length is out of range")
    steps, ends = along(np.arange(x.shape[time]), time, x.ndim), along(lengths, 1 - time, x.ndim)
    return np.take_along_axis(x, np.where(steps < ends, ends - 1 - steps, steps), time)


movement(
    "ReverseSequence",
    draw=_draw_reverse_sequence,
    shape=_reverse_sequence_shape,
    meaning=_reverse_sequence,
    reach=moved(0),
    since=10,
)
