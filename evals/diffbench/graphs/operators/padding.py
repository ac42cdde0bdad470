"""Operators that add or remove a border."""

from typing import Any

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft
from diffbench.graphs.dtypes import INT64
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import bounded_operand, bulk, room, some_axes, spelled
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.reach import moved
from diffbench.graphs.rules.shapes import (
    along,
    as_tensors,
    checked_axes,
    known_ints,
    with_length,
)

# What is added before and after each axis. A negative number removes.
Borders = list[tuple[int, int]]

_AXES_OPSET = 18
_WRAP_OPSET = 19


def _modes(opset: int) -> tuple[str, ...]:
    return ("constant", "reflect", "edge", "wrap")[: 4 if opset >= _WRAP_OPSET else 3]


def _bordered_shape(shape: Shape, borders: Borders) -> Shape:
    return tuple([n + before + after for n, (before, after) in zip(shape, borders, strict=True)])


def _framed(x: Array, borders: Borders, fill: Any) -> Array:
    y = np.full(_bordered_shape(x.shape, borders), fill, x.dtype)
    source, target = [], []
    for length, (before, after) in zip(x.shape, borders, strict=True):
        start = max(-before, 0)
        kept = max(length + min(after, 0) - start, 0)
        source.append(slice(start, start + kept))
        target.append(slice(max(before, 0), max(before, 0) + kept))
    y[tuple(target)] = x[tuple(source)]
    return y


def _draw_border(b: Builder, length: int, mode: str, crop: bool) -> tuple[int, int]:
    removed = b.integer(0, length - (mode != "constant" or b.chance(0.8))) if crop and length else 0
    left = length - removed
    most = {"constant": 3, "edge": 3, "reflect": left - 1, "wrap": left if removed else 2 * left}
    added = [b.integer(0, most[mode] if left or mode == "constant" else 0) for _ in range(2)]
    if not removed:
        return added[0], added[1]
    part = b.integer(0, removed)
    return b.choice(((-removed, added[1]), (added[0], -removed), (-part, part - removed)))


def _draw_pad(b: Builder) -> Draft:
    x = bounded_operand(b, min_rank=1)
    mode = "constant" if b.chance(0.3) else b.choice(_modes(b.opset))
    crop, chosen = b.chance(0.25), some_axes(b, x.rank)
    borders: Borders = [(0, 0)] * x.rank
    for axis in chosen:
        borders[axis] = _draw_border(b, x.shape[axis], mode, crop and b.chance(0.7))
        if bulk(_bordered_shape(x.shape, borders)) > MAX_ELEMENTS:
            borders[axis] = (0, 0)
    explicit = b.opset >= _AXES_OPSET and b.chance()
    if explicit:
        borders = [borders[axis] for axis in chosen]
    pads = b.constant([border[side] for side in (0, 1) for border in borders])
    # The other modes must ignore a value.
    fill = b.shaped(x.dtype, ()) if b.chance(0.6 if mode == "constant" else 0.1) else None
    # The schema allows int32 axes too, but ONNX's own shape inference fails on them.
    axes = b.constant(spelled(b, chosen, x.rank)) if explicit else None
    attrs = b.optional(mode=mode) if mode == "constant" else {"mode": mode}
    return Draft((x, pads, fill, axes), attrs)


def _pad_borders(
    call: Call, x: Tensor, pads: Tensor, fill: Tensor | None = None, axes: Tensor | None = None
) -> Borders:
    require(call["mode"] in _modes(call.opset), f"there is no mode {call['mode']}")
    require(fill is None or fill.shape in ((), (1,)), "the constant value must be a scalar")
    amounts = known_ints(pads)
    chosen = checked_axes(known_ints(axes), x.rank) if axes else range(x.rank)
    require(len(amounts) == 2 * len(chosen), "there must be two pads for each axis")
    borders = [(0, 0)] * x.rank
    for index, axis in enumerate(chosen):
        before, after = borders[axis] = amounts[index], amounts[index + len(chosen)]
        left = x.shape[axis] + min(before, 0) + min(after, 0)
        require(x.shape[axis] + before + after >= 0, "the pads remove more than there is")
        if left < 0 or (not left and call["mode"] != "constant" and max(before, after) > 0):
            raise Unspecified("nothing is left to pad")
    return borders


def _sources(mode: str, positions: Array, length: int) -> Array:
    """Which element of an axis each position, inside or outside it, copies."""
    if mode == "edge" or length <= 1:
        return np.clip(positions, 0, max(length - 1, 0))
    if mode == "wrap":
        return positions % length
    return np.asarray(length - 1 - np.abs(positions % (2 * length - 2) - (length - 1)))


def _pad(
    call: Call, x: Array, pads: Array, fill: Array | None = None, axes: Array | None = None
) -> Array:
    borders = _pad_borders(call, *as_tensors(x, pads, fill, axes))
    if call["mode"] == "constant":
        return _framed(x, borders, 0 if fill is None else fill.reshape(()))
    for axis, (before, after) in enumerate(borders):
        if before or after:
            length = x.shape[axis]
            x = x.take(_sources(call["mode"], np.arange(-before, length + after), length), axis)
    return x


def _pad_doubt(call: Call, y: Array, *inputs: Estimate | None) -> Any:
    """The text leaves open whether to crop before padding, and what follows one reflection."""
    mode, doubt = call["mode"], np.zeros((), bool)
    if mode == "constant":
        return doubt
    x, *others = as_tensors(*[estimate.value if estimate else None for estimate in inputs])
    for axis, (before, after) in enumerate(_pad_borders(call, x, *others)):
        length, start = x.shape[axis], max(-before, 0)
        left, positions = length + min(after, 0) - start, np.arange(-before, length + after)
        open_ = _sources(mode, positions, length) != start + _sources(mode, positions - start, left)
        if mode == "reflect":
            open_ |= (positions <= -length) | (positions >= 2 * length - 1)
        doubt = doubt | along(open_, axis, x.rank)
    return doubt


movement(
    "Pad",
    draw=_draw_pad,
    shape=lambda call, x, *others: _bordered_shape(x.shape, _pad_borders(call, x, *others)),
    meaning=_pad,
    doubt=_pad_doubt,
    reach=moved(0, 2),
)


def _draw_center_crop_pad(b: Builder) -> Draft:
    x = bounded_operand(b, min_rank=1)
    implicit, shape = b.chance(0.3), x.shape
    axes = list(range(x.rank)) if implicit else some_axes(b, x.rank)
    for axis in axes:
        length = max(shape[axis] + b.integer(-3, 3), 1) if b.chance() else b.length(1)
        shape = with_length(shape, axis, min(length, room(with_length(shape, axis, 1))))
    # ONNX's own function body fails on int32, and so does every tool that inlines it.
    window = b.constant([shape[axis] for axis in axes], b.dtype(1) if b.chance(0.1) else INT64)
    return Draft((x, window), {} if implicit else {"axes": spelled(b, axes, x.rank)})


def _centering(call: Call, x: Tensor, shape: Tensor) -> Borders:
    lengths, axes = known_ints(shape), checked_axes(call.get("axes", range(x.rank)), x.rank)
    require(len(lengths) == len(axes), "there must be one length for each axis")
    borders = [(0, 0)] * x.rank
    for axis, length in zip(axes, lengths, strict=True):
        require(length >= 0, "a length is negative")
        change = length - x.shape[axis]
        before = int(change / 2)
        borders[axis] = before, change - before
    return borders


movement(
    "CenterCropPad",
    draw=_draw_center_crop_pad,
    shape=lambda call, x, shape: _bordered_shape(x.shape, _centering(call, x, shape)),
    meaning=lambda call, x, shape: _framed(x, _centering(call, *as_tensors(x, shape)), 0),
    reach=moved(0),
)
