"""Operators that read or change a shape, and leave the elements in their order."""

from collections.abc import Callable
from math import prod

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import bounded_operand, fitted, listed, spelled, unary
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.reach import moved, nowhere
from diffbench.graphs.rules.shapes import as_tensors, checked_axes, known_ints


def _reshaping(
    name: str, draw: Callable[[Builder], Draft], shape: Callable[..., Shape], since: int
) -> None:
    def meaning(call: Call, x: Array, *others: Array | None) -> Array:
        return x.reshape(shape(call, *as_tensors(x, *others)))

    movement(name, draw=draw, shape=shape, meaning=meaning, reach=moved(0), since=since)


def _divisor(b: Builder, number: int) -> int:
    small = [d for d in range(1, int(number**0.5) + 1) if number % d == 0]
    divisor = b.choice(small[1:] or small)
    return divisor if b.chance() else number // divisor


def _factored(b: Builder, size: int, rank: int) -> list[int]:
    if not size:
        return b.sample([0, *fitted([b.length() for _ in range(rank - 1)])], rank)
    lengths = []
    for _ in range(rank - 1):
        lengths.append(_divisor(b, size))
        size //= lengths[-1]
    return b.sample([*lengths, size], rank)


def _regrouped(b: Builder, shape: Shape) -> list[int]:
    """Mostly a run of axes merged or split, as networks do it, and otherwise any factoring."""
    size = prod(shape)
    if not shape or not size or b.chance(0.3):
        return _factored(b, size, rank) if (rank := b.rank(int(size != 1))) else []
    start = b.integer(0, len(shape) - 1)
    stop = b.integer(start + 1, len(shape))
    most = max(b.settings.max_rank - len(shape) + stop - start, 1)
    run = _factored(b, prod(shape[start:stop]), b.integer(1, min(most, 3)))
    return [*shape[:start], *run, *shape[stop:]]


def _draw_reshape(b: Builder) -> Draft:
    x = bounded_operand(b)
    target = _regrouped(b, x.shape)
    literal = b.has("allowzero") and b.chance(0.7 if 0 in target else 0.2)
    if not literal and 0 in target:
        # A zero can only be copied from the same axis, or inferred.
        target = [n or 1 for n in target[1:]]
        target.insert(b.integer(0, len(target)), -1)
        if b.chance():
            target = [*x.shape[: x.shape.index(0) + 1], *[1] * b.integer(0, 1)]
    elif target and 0 not in target and b.chance():
        target[b.integer(0, len(target) - 1)] = -1
    if not literal:
        for axis, length in enumerate(x.shape[: len(target)]):
            if target[axis] == length and b.chance(0.4):
                target[axis] = 0
    attrs = {"allowzero": 1} if literal else b.optional(allowzero=0)
    return Draft((x, b.constant(target)), attrs)


def _reshaped(call: Call, x: Tensor, shape: Tensor) -> Shape:
    target, size = known_ints(shape), prod(x.shape)
    require(min(target, default=0) >= -1 and target.count(-1) <= 1, "only one length may be -1")
    if not call.get("allowzero"):
        require(0 not in target[x.rank :], "a 0 copies an axis that the input lacks")
        target = [n or x.shape[axis] for axis, n in enumerate(target)]
    if -1 in target:
        if 0 in target:
            require(not call.get("allowzero"), "allowzero forbids a 0 beside a -1")
            raise Unspecified("any length fits the -1")
        target[target.index(-1)] = size // -prod(target)
    require(prod(target) == size, "the number of elements changes")
    return tuple(target)


_reshaping("Reshape", _draw_reshape, _reshaped, since=5)


def _listed_axes(call: Call, axes: Tensor | None) -> list[int] | None:
    if axes is None:
        return list(call["axes"]) if "axes" in call.attrs else None
    if not axes.rank:
        raise Unspecified("some tools take a scalar for a list of one axis, and some refuse it")
    return known_ints(axes)


def _draw_unsqueeze(b: Builder) -> Draft:
    x = b.operand(max_rank=b.settings.max_rank)
    count = 1 if b.chance(0.6) else b.integer(1, b.settings.max_rank + 1 - x.rank)
    rank = x.rank + count
    return listed(b, x, "axes", spelled(b, b.sample(range(rank), count), rank))


def _unsqueezed(call: Call, x: Tensor, axes: Tensor | None = None) -> Shape:
    new = _listed_axes(call, axes) or []
    shape = list(x.shape)
    for axis in sorted(checked_axes(new, x.rank + len(new))):
        shape.insert(axis, 1)
    return tuple(shape)


_reshaping("Unsqueeze", _draw_unsqueeze, _unsqueezed, since=1)


def _draw_squeeze(b: Builder) -> Draft:
    def with_ones() -> Shape:
        shape = b.shape(min_rank=1)
        sure = b.integer(0, len(shape) - 1)
        return tuple([1 if i == sure or b.chance(0.2) else n for i, n in enumerate(shape)])

    if b.chance(0.2):
        return Draft((b.operand(),))
    x = b.operand(where=lambda shape: 1 in shape, new=with_ones)
    ones = [axis for axis, length in enumerate(x.shape) if length == 1]
    return listed(b, x, "axes", spelled(b, b.sample(ones, b.integer(1, len(ones))), x.rank))


def _squeezed(call: Call, x: Tensor, axes: Tensor | None = None) -> Shape:
    chosen = _listed_axes(call, axes)
    if chosen is None:
        return tuple([length for length in x.shape if length != 1])
    if not chosen and 1 in x.shape:
        raise Unspecified("an empty list of axes may mean none or all")
    dropped = checked_axes(chosen, x.rank)
    require(all(x.shape[axis] == 1 for axis in dropped), "a squeezed axis must have length 1")
    return tuple([length for axis, length in enumerate(x.shape) if axis not in dropped])


_reshaping("Squeeze", _draw_squeeze, _squeezed, since=1)


def _draw_shape(b: Builder) -> Draft:
    x = b.operand()
    if b.chance(0.3):
        return Draft((x,))
    if x.rank and b.chance(0.7):
        start = b.integer(0, x.rank - 1)
        end = b.integer(start + 1, x.rank)
        start, end = b.spell_axis(start, x.rank), b.spell_axis(end, x.rank) or end
    else:
        start, end = (b.integer(-x.rank - 2, x.rank + 2) for _ in range(2))
    return Draft((x,), b.optional(start=start, end=end))


def _lengths(call: Call, x: Tensor | Array) -> Shape:
    return x.shape[call.get("start") : call.get("end")]


declare(
    "Shape",
    draw=_draw_shape,
    shape=lambda call, x: (len(_lengths(call, x)),),
    meaning=lambda call, x: np.array(_lengths(call, x), np.int64),
    reach=nowhere,
    specials=Specials.ALL,
    since=1,
)
declare(
    "Size",
    draw=unary(),
    shape=lambda call, x: (),
    meaning=lambda call, x: np.int64(x.size),
    reach=nowhere,
    specials=Specials.ALL,
    since=1,
)
