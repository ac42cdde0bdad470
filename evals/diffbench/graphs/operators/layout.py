"""Operators that rearrange elements and change none."""

from math import prod

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft
from diffbench.graphs.errors import require
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import unary
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.shapes import checked_axis, same_shape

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
        for _ in range(b.integer(1, b.settings.max_inputs) - 1)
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

    def whole_blocks() -> int:
        return max(b.length() // block, 1) * block

    x = b.operand(
        min_rank=4,
        max_rank=4,
        where=lambda shape: shape[2] % block == shape[3] % block == 0,
        new=lambda: (b.length(), b.length(), whole_blocks(), whole_blocks()),
    )
    return Draft((x,), {"blocksize": block, **b.optional(mode=b.choice(("DCR", "CRD")))})


def _space_to_depth_shape(call: Call, x: Tensor | Array) -> Shape:
    block = call["blocksize"]
    require(len(x.shape) == 4, "the input must have rank 4")
    require(call.get("mode", "DCR") in ("DCR", "CRD"), "the mode must be DCR or CRD")
    batch, channels, height, width = x.shape
    require(block > 0 and height % block == width % block == 0, "the blocks do not tile the input")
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
