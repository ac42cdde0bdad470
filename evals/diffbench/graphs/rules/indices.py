"""The two kinds of index that gathering and scattering share.

Element indices have the data's rank, and replace one coordinate of their own position. Index
tuples lie along the last axis, and each names an element or a slice.
"""

from math import prod

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.errors import require
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import fitted, index_domain, room
from diffbench.graphs.rules.shapes import checked_axis, with_length

Coordinates = tuple[Array, ...]


def checked_indices(indices: Array, length: int) -> Array:
    """The indices, counted from the front."""
    inside = not indices.size or -length <= int(indices.min()) <= int(indices.max()) < length
    require(inside, f"an index is out of range for length {length}")
    return np.where(indices < 0, indices + length, indices)


def require_element_indices(data: Shape, indices: Shape, axis: int) -> None:
    require(len(data) == len(indices), "the data and the indices differ in rank")
    limits = with_length(data, checked_axis(axis, len(data)), indices[axis])
    fits = all(n <= limit for n, limit in zip(indices, limits, strict=True))
    require(fits, "the indices are longer than the data along another axis")


def element_coordinates(data: Shape, indices: Array, axis: int) -> Coordinates:
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = checked_indices(indices, data[axis])
    return tuple(coordinates)


def tuple_coordinates(data: Shape, indices: Array, batch: int = 0) -> Coordinates:
    named = [checked_indices(indices[..., i], data[batch + i]) for i in range(indices.shape[-1])]
    return (*np.indices(indices.shape[:-1], sparse=True)[:batch], *named)


def _shuffled(b: Builder, shape: Shape, axis: int) -> Array:
    """Every line along the axis is a random permutation of its positions."""
    noise = np.random.PCG64(b.integer(0, 2**32)).random_raw(prod(shape))
    return np.reshape(noise, shape).argsort(axis, kind="stable")


def _spelled(b: Builder, indices: Array, lengths: Shape | int) -> Tensor:
    """The indices as an operand, perhaps with some counted from the end."""
    if b.chance():
        from_end = _shuffled(b, (indices.size,), 0).reshape(indices.shape) % 2 == b.integer(0, 1)
        indices = indices - from_end * np.array(lengths, np.int64)
    return b.constant(indices, b.dtype(1))


def draw_element_indices(b: Builder, data: Shape, axis: int, distinct: bool = False) -> Tensor:
    # The other axes may be shorter than the data's, which importers tend to forget.
    shorter = b.chance(0.3)
    shape = tuple([b.integer(1, n) if n and shorter and b.chance() else n for n in data])
    length = data[axis]
    count = min(b.length(), length if distinct or not length else room(with_length(shape, axis, 1)))
    if distinct and count > 1:
        lines = _shuffled(b, with_length(shape, axis, length), axis)
        return _spelled(b, lines.take(range(count), axis), length)
    shape = with_length(shape, axis, count)
    return b.shaped(b.dtype(1), shape, index_domain(b, max(length, 1)))


def draw_index_tuples(
    b: Builder, data: Shape, batch: int, width: int, distinct: bool = False
) -> Tensor:
    """Tuples of `width` indices into the axes after the first `batch`, none of which is empty."""
    lengths, rest = data[batch : batch + width], data[:batch] + data[batch + width :]
    budget = min(room((*rest, width)), prod(lengths)) if distinct else room((*rest, width))
    most = 0 if b.chance(0.15) else max(min(b.settings.max_rank - len(rest), 2), 1)
    shape = data[:batch] + fitted(b.shape(0, most), budget)
    if not distinct and b.chance():
        return b.shaped(b.dtype(1), (*shape, width), index_domain(b, min(lengths)))
    # One domain cannot say that each component has its own range.
    order = _shuffled(b, (max(prod(shape), prod(lengths)),), 0)[: prod(shape)] % prod(lengths)
    tuples = np.stack(np.unravel_index(order, lengths), -1)
    return _spelled(b, tuples.reshape(*shape, width), lengths)
