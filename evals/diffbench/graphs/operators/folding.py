"""Col2Im, which adds overlapping blocks back into an image."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.dtypes import BOOL
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import fitted
from diffbench.graphs.rules.shapes import as_tensors, known_ints


class _Axis(NamedTuple):
    length: int
    block: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def positions(self) -> int:
        return (self.padded - self.dilation * (self.block - 1) - 1) // self.stride + 1

    def covered(self, offset: int) -> slice:
        """Where one element of every block lands in the padded image."""
        start = offset * self.dilation
        return slice(start, start + self.positions * self.stride, self.stride)


def _draw(b: Builder) -> Draft:
    rank = 2 if b.chance(0.7) else 3
    strided, dilated, padded = b.chance(), b.chance(0.4), b.chance()
    axes = []
    # Blocks and padding multiply the image's size.
    for length in fitted([b.length(1) for _ in range(rank)], MAX_ELEMENTS // 5**rank):
        before, after = (b.integer(0, 2) * padded for _ in range(2))
        dilation = b.integer(1, 1 + 2 * dilated)
        block = b.integer(1, min((before + length + after - 1) // dilation + 1, 3))
        axes.append(_Axis(length, block, b.integer(1, 1 + 2 * strided), dilation, before, after))
    image, blocks, strides, dilations, befores, afters = zip(*axes, strict=True)
    positions = prod(axis.positions for axis in axes)
    budget = max(MAX_ELEMENTS // max(prod(blocks) * positions, prod(image)), 1)
    batch, channels = fitted((b.length(1), b.length(1)), budget)
    x = b.shaped(b.dtype(), (batch, channels * prod(blocks), positions))
    attrs = {
        name: values
        for name, values, used in (
            ("strides", strides, strided),
            ("dilations", dilations, dilated),
            ("pads", befores + afters, padded),
        )
        if used
    }
    return Draft((x, b.constant(image), b.constant(blocks)), attrs)


def _axes(call: Call, image: Tensor, block: Tensor) -> list[_Axis]:
    lengths = known_ints(image)
    rank = len(lengths)
    pads = call.get("pads", (0,) * 2 * rank)
    steps = [known_ints(block), *[call.get(name, (1,) * rank) for name in ("strides", "dilations")]]
    columns = [lengths, *steps, pads[:rank], pads[rank:]]
    require(all(len(column) == rank for column in columns), "the lists differ in length")
    require(all(n > 0 for column in steps for n in column), "a block or a step is not positive")
    require(all(n >= 0 for n in (*lengths, *pads)), "a length or a pad is negative")
    return [_Axis(*row) for row in zip(*columns, strict=True)]


def _shape(call: Call, x: Tensor, image: Tensor, block: Tensor) -> Shape:
    axes = _axes(call, image, block)
    size = prod(axis.block for axis in axes)
    require(x.rank == 3 and x.shape[1] % size == 0, "the input does not hold whole blocks")
    counts = [axis.positions for axis in axes]
    require(min(counts, default=0) > 0 and prod(counts) == x.shape[2], "the blocks do not fit")
    return (x.shape[0], x.shape[1] // size, *[axis.length for axis in axes])


def _col2im(call: Call, x: Array, image: Array, block: Array) -> Array:
    axes = _axes(call, *as_tensors(image, block))
    blocks = [axis.block for axis in axes]
    leading = len(x), x.shape[1] // prod(blocks)
    columns = x.reshape(*leading, prod(blocks), *[axis.positions for axis in axes])
    y = np.zeros((*leading, *[axis.padded for axis in axes]), x.dtype)
    whole = (slice(None),) * 2
    for index, offsets in enumerate(np.ndindex(*blocks)):
        y[whole + tuple(map(_Axis.covered, axes, offsets))] += columns[:, :, index]
    return y[whole + tuple([slice(axis.before, axis.before + axis.length) for axis in axes])]


def _error(call: Call, y: Array, x: Estimate, image: Estimate, block: Estimate) -> Array:
    magnitude = _col2im(call, np.abs(x.value), image.value, block.value)
    return rounding.summation(call, magnitude, int(block.value.prod()))


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return _col2im(call, masks[0], *values[1:])


declare(
    "Col2Im",
    draw=_draw,
    shape=_shape,
    meaning=_col2im,
    error=_error,
    # The text does not say what a sum of booleans is.
    doubt=lambda call, y, *inputs: np.bool_(call.dtype == BOOL) & (y != 0),
    reach=_reach,
    specials=Specials.INFINITIES,
    wraps=True,
)
