"""Operators that make tensors, or rearrange their elements by a fixed plan."""

from __future__ import annotations

from itertools import accumulate
from math import ceil, prod

import numpy as np

from diffbench.tools.lowering.node import Ints, Node, Value, lowers, require, torch_pads


@lowers("Shape")
def _shape(n: Node, x: Value) -> str:
    return n.constant(np.array(x.shape[n.get("start") : n.get("end")], np.int64))


@lowers("Size")
def _size(n: Node, x: Value) -> str:
    return n.constant(np.array(prod(x.shape), np.int64))


@lowers("ConstantOfShape")
def _constant_of_shape(n: Node, shape: Value) -> str:
    value = n.tensor("value")
    fill = n.constant(np.zeros((), np.float32) if value is None else value.reshape(()))
    n.shapes = [n.ints(shape) or ()]
    require(min(n.shapes[0], default=0) >= 0, "with a negative length")
    return f"{n.xp}.broadcast_to({fill}, {n.shapes[0]})"


@lowers("Range")
def _range(n: Node, *operands: Value) -> str:
    n.ignore("stash_type")
    start, limit, delta = (n.known(operand).item() for operand in operands)
    require(not operands[0].is_float, "of floats, whose count each library rounds in its own way")
    n.shapes = [(len(range(start, limit, delta)),)]
    # PyTorch refuses a range that runs the wrong way.
    bounds = f"{start}, {limit}, {delta}" if n.shapes[0][0] else "0"
    device = n.pick("", f", device={operands[0]}.device")
    return f"{n.xp}.arange({bounds}, dtype={n.dtype(operands[0].dtype)}{device})"


@lowers("Reshape")
def _reshape(n: Node, x: Value, given: Value) -> str:
    shape, keeps_zeros = n.ints(given) or (), n.get("allowzero")
    shape = tuple(d if d or keeps_zeros else x.shape[i] for i, d in enumerate(shape))
    # A view with no strides checks the shape, and works out a -1, with no memory.
    n.shapes = [np.broadcast_to(0, x.shape).reshape(shape).shape]
    return n.reshape(x, n.shapes[0])


@lowers("Flatten")
def _flatten(n: Node, x: Value) -> str:
    return n.reshape(x, [prod(x.shape[: n["axis"]]), prod(x.shape[n["axis"] :])])


@lowers("Squeeze")
def _squeeze(n: Node, x: Value, given: Value | None = None) -> str:
    axes = n.ints(given, "axes")
    if axes is None:
        return f"{n.xp}.squeeze({x})"
    return f"{n.xp}.squeeze({x}, {tuple(sorted({*map(x.axis, axes)}))})" if axes else str(x)


@lowers("Unsqueeze")
def _unsqueeze(n: Node, x: Value, given: Value | None = None) -> str:
    axes = n.ints(given, "axes") or ()
    axes = tuple(sorted(axis % (x.rank + len(axes)) for axis in axes))
    unsqueezed = "".join(f".unsqueeze({axis})" for axis in axes)
    return n.pick(f"jnp.expand_dims({x}, {axes})", f"{x}{unsqueezed}")


@lowers("Transpose")
def _transpose(n: Node, x: Value) -> str:
    order = n.get("perm") or range(x.rank)[::-1]
    require(sorted(order) == [*range(x.rank)], "with a perm that is no permutation")
    n.shapes = [tuple(x.shape[axis] for axis in order)]
    return n.permute(x, order)


@lowers("Concat")
def _concat(n: Node, *parts: Value) -> str:
    return n.concat(parts, parts[0].axis(n["axis"]))


@lowers("Split")
def _split(n: Node, x: Value, given: Value | None = None) -> list[str]:
    axis, sizes = x.axis(n["axis"]), n.ints(given, "split")
    length, count = x.shape[axis], n.get("num_outputs", n.outputs)
    if not sizes:
        require(count == n.outputs, "with unnamed outputs")
        size = ceil(length / count)
        sizes = (*[size] * (count - 1), length - size * (count - 1))
    require(min(sizes) >= 0 and sum(sizes) == length, "whose parts do not add up")
    n.shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes]
    cuts = list(accumulate(sizes))[:-1] if n.is_jax else list(sizes)
    parts = n.let(f"{n.xp}.split({x}, {cuts}, {n.axis(axis)})")
    return [f"{parts}[{i}]" for i in range(len(sizes))]


def _slice_range(length: int, start: int, end: int, step: int) -> range:
    start, end = (i + length if i < 0 else i for i in (start, end))
    if step > 0:
        return range(min(max(start, 0), length), min(max(end, 0), length), step)
    return range(min(max(start, 0), length - 1), min(max(end, -1), length - 1), step)


@lowers("Slice")
def _slice(n: Node, x: Value, *given: Value | None) -> str:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = map(n.ints, (*given, *[None] * 4), names)
    assert starts is not None and ends is not None
    count = len(starts)
    ranges = [range(length) for length in x.shape]
    for axis, *bounds in zip(axes or range(count), starts, ends, steps or [1] * count, strict=True):
        ranges[x.axis(axis)] = _slice_range(x.shape[axis], *bounds)
    n.shapes = [tuple(map(len, ranges))]
    # PyTorch has no negative steps.
    flipped = [i for i, r in enumerate(ranges) if r.step < 0 and len(r) > 1 and not n.is_jax]
    parts = [_subscript(r[::-1] if i in flipped else r, x.shape[i]) for i, r in enumerate(ranges)]
    code = f"{x}[{', '.join(parts)}]" if parts else str(x)
    return n.flip(code, *flipped) if flipped else code


def _subscript(indices: range, length: int) -> str:
    if indices == range(length):
        return ":"
    if len(indices) <= 1:
        return f"{indices[0]}:{indices[0] + 1}" if indices else ":0"
    stop = indices[-1] + (1 if indices.step > 0 else -1)
    return f"{indices[0]}:{stop if stop >= 0 else ''}:{indices.step}".removesuffix(":1")


@lowers("Expand")
def _expand(n: Node, x: Value, shape: Value) -> str:
    n.shapes = [np.broadcast_shapes(x.shape, n.ints(shape) or ())]
    return f"{n.xp}.broadcast_to({x}, {n.shapes[0]})"


@lowers("Tile")
def _tile(n: Node, x: Value, repeats: Value) -> str:
    return f"{n.xp}.tile({x}, {n.ints(repeats)})"


@lowers("Pad")
def _pad(
    n: Node,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
) -> str:
    mode = n.choice("mode", ("constant", "reflect", "edge", "wrap"))
    amounts, chosen = n.ints(given, "pads") or (), n.ints(axes) or range(x.rank)
    pairs = [(0, 0)] * x.rank
    halves = amounts[: len(chosen)], amounts[len(chosen) :]
    for axis, before, after in zip(chosen, *halves, strict=True):
        pairs[x.axis(axis)] = before, after
    sides = list(zip(x.shape, pairs, strict=True))
    require(all(d + min(b, 0) + min(a, 0) >= 0 for d, (b, a) in sides), "that crops too much")
    default = n.get("value", 0)
    if not any(map(any, pairs)):
        return str(x)
    if mode != "constant":
        return _pad_from_inside(n, x, pairs, mode)
    if n.is_jax:
        value = n.reshape(fill, ()) if fill else n.constant(np.array(default, x.dtype))
        return f"lax.pad({x}, {value}, {[(*pair, 0) for pair in pairs]})"
    number = n.known(fill).item() if fill else default
    # `F.pad` takes its value as a double.
    require(x.is_float or float(number) == number, "with an integer that no double holds")
    return f"F.pad({x}, {torch_pads(pairs)}, value={number})"


def _pad_from_inside(n: Node, x: Value, pairs: list[tuple[int, int]], mode: str) -> str:
    require(min(map(min, pairs)) >= 0, "that crops, in this mode")
    require(prod(x.shape), "of an empty tensor, in this mode")
    if n.is_jax:
        return f'jnp.pad({x}, {pairs}, mode="{mode}")'
    require(x.dtype != bool, "of Booleans, in this mode")
    first = next(axis for axis, pair in enumerate(pairs) if any(pair))
    require(x.rank - first <= 3, "of an axis before the last three, in this mode")
    room = {"reflect": -1, "wrap": 0}.get(mode)
    fits = room is None or all(max(p) <= d + room for d, p in zip(x.shape, pairs, strict=True))
    require(fits, "by more than the axis holds, in this mode")
    name = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[mode]
    if first in (1, 2):
        return f'F.pad({x}, {torch_pads(pairs[first:])}, mode="{name}")'
    # PyTorch wants one or two axes before those that it pads.
    image = n.reshape(x, [-1, *x.shape[first:]])
    shape = [d + sum(pair) for d, pair in zip(x.shape, pairs, strict=True)]
    return n.reshape(f'F.pad({image}, {torch_pads(pairs[first:])}, mode="{name}")', shape)


def _shuffled(n: Node, x: Value, split: Ints, order: Ints, shape: Ints) -> str:
    return n.reshape(n.permute(n.reshape(x, split), order), shape)


@lowers("DepthToSpace")
def _depth_to_space(n: Node, x: Value) -> str:
    (batch, channels, height, width), size = x.shape, n["blocksize"]
    depth = channels // size**2
    require(depth * size**2 == channels, "whose blocks do not divide the channels")
    shape = batch, depth, height * size, width * size
    if n.choice("mode", ("DCR", "CRD"), "DCR") == "DCR":
        return _shuffled(n, x, (batch, size, size, depth, height, width), (0, 3, 4, 1, 5, 2), shape)
    if n.is_jax:
        return _shuffled(n, x, (batch, depth, size, size, height, width), (0, 1, 4, 2, 5, 3), shape)
    return f"F.pixel_shuffle({x}, {size})"


@lowers("SpaceToDepth")
def _space_to_depth(n: Node, x: Value) -> str:
    (batch, channels, height, width), size = x.shape, n["blocksize"]
    require(not height % size and not width % size, "whose blocks do not divide the image")
    split = batch, channels, height // size, size, width // size, size
    shape = batch, channels * size**2, height // size, width // size
    if n.choice("mode", ("DCR", "CRD"), "DCR") == "DCR":
        return _shuffled(n, x, split, (0, 3, 5, 1, 2, 4), shape)
    if n.is_jax:
        return _shuffled(n, x, split, (0, 1, 3, 5, 2, 4), shape)
    return f"F.pixel_unshuffle({x}, {size})"
