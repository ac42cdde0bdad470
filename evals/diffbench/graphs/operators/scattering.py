"""Operators that write elements at indices."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.domains import ANY, Domain
from diffbench.graphs.dtypes import BOOL, FLOATS, INT64
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.draws import axis_attribute, bounded_operand, bulk, fitted, room
from diffbench.graphs.rules.folds import product_error, sum_error
from diffbench.graphs.rules.indices import (
    draw_element_indices,
    draw_index_tuples,
    element_coordinates,
    require_element_indices,
    tuple_coordinates,
)
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.reach import moved
from diffbench.graphs.rules.shapes import along, checked_axis, known_scalar, with_length

# Each reduction, with the opset that brought it.
_REDUCTIONS = {"none": 11, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "mean": np.add,
}
# (call, the data's shape, indices) -> the flat position in the data that each update goes to.
Targets = Callable[[Call, Shape, Array], Array]


class _Groups:
    """Each element of the data, with the updates that address it."""

    def __init__(self, shape: Shape, targets: Array) -> None:
        self.shape, self.targets = shape, targets.ravel()

    @cached_property
    def terms(self) -> Array:
        return 1 + np.bincount(self.targets, minlength=prod(self.shape)).reshape(self.shape)

    def joined(self, data: Array, updates: Array) -> Array:
        return np.concatenate([data.ravel(), updates.ravel()])

    def __call__(self, ufunc: np.ufunc, joined: Array) -> Array:
        size = prod(self.shape)
        y = joined[:size].copy()
        ufunc.at(y, self.targets, joined[size:])
        return y.reshape(self.shape)

    def hit(self, mask: Array) -> Array:
        """The elements that a masked update addresses."""
        y = np.zeros(self.shape, bool)
        y.ravel()[self.targets[mask.ravel()]] = True
        return y


def _reduction(call: Call) -> str:
    name: str = call.get("reduction", "none")
    require(_REDUCTIONS.get(name, np.inf) <= call.opset, f"there is no reduction {name}")
    return name


def _scatter(call: Call, groups: _Groups, data: Array, updates: Array) -> Any:
    name = _reduction(call)
    if name == "none":
        y = data.flatten()
        y[groups.targets] = updates.ravel()
        return y.reshape(data.shape)
    y = groups(_UFUNCS[name], groups.joined(data, updates))
    if name != "mean":
        return y
    require(data.dtype != BOOL, "booleans have no mean")
    if y.dtype in FLOATS:
        return y / groups.terms
    return (y // groups.terms.astype(y.dtype if y.dtype.itemsize == 8 else INT64)).astype(y.dtype)


def _error(call: Call, groups: _Groups, y: Array, data: Estimate, updates: Estimate) -> Array:
    name = _reduction(call)
    if name in ("none", "max", "min"):
        return np.zeros(())
    rule = product_error if name == "mul" else sum_error
    error = rule(call, groups, y, groups.joined(data.value, updates.value))
    if name == "mean":
        error = error / groups.terms + np.abs(y)
    return np.where(groups.terms > 1, error, 0)


def _doubt(call: Call, groups: _Groups, y: Array, data: Estimate, updates: Estimate) -> Any:
    name = _reduction(call)
    if name == "none":
        # Repeated indices are forbidden, but harmless where all their updates are the same.
        differs = (y.ravel()[groups.targets] != updates.value.ravel()) | (updates.error.ravel() > 0)
        return groups.hit(differs) & (groups.terms > 2)
    if name == "add" and data.dtype == BOOL:
        return groups.terms > 1
    if name in ("add", "mean"):
        return None
    return (groups.terms > 1) & (~np.isfinite(y) if name == "mul" else np.isnan(y))


def _scattering(
    name: str,
    draw: Callable[[Builder], Draft],
    shape: Callable[..., Shape],
    targets: Targets,
    misdirected: Callable[[Call, Array, Shape], Any],
) -> None:
    """`misdirected` gives the elements that the masked indices could address."""

    def grouped(call: Call, data: Array, indices: Array) -> _Groups:
        return _Groups(data.shape, targets(call, data.shape, indices))

    def adapted(rule: Callable[..., Any]) -> Callable[..., Any]:
        return lambda call, y, data, indices, updates: rule(
            call, grouped(call, data.value, indices.value), y, data, updates
        )

    def reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
        groups, kept = grouped(call, values[0], values[1]), masks[0]
        if _reduction(call) == "none":
            kept = kept & (groups.terms == 1)
        return kept | groups.hit(masks[2]) | misdirected(call, masks[1], masks[0].shape)

    declare(
        name,
        draw=draw,
        shape=shape,
        meaning=lambda call, x, indices, new: _scatter(call, grouped(call, x, indices), x, new),
        error=adapted(_error),
        doubt=adapted(_doubt),
        reach=reach,
        specials=Specials.ALL,
        wraps=True,
    )


def _draw_reduction(b: Builder, x: Tensor) -> dict[str, str]:
    names = [name for name, since in _REDUCTIONS.items() if since <= b.opset]
    name = b.choice([n for n in names if x.dtype != BOOL or n not in ("add", "mean")])
    return b.optional(reduction=name) if name == "none" else {"reduction": name}


def _replaces(attrs: dict[str, str]) -> bool:
    return attrs.get("reduction", "none") == "none"


def _draw_elements(b: Builder) -> Draft:
    x = bounded_operand(b, min_rank=1)
    axis, attrs = b.integer(0, x.rank - 1), _draw_reduction(b, x)
    indices = draw_element_indices(b, x.shape, axis, distinct=_replaces(attrs))
    updates = b.shaped(x.dtype, indices.shape)
    return Draft((x, indices, updates), attrs | axis_attribute(b, axis, x.rank))


def _elements_shape(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
    require_element_indices(x.shape, indices.shape, call["axis"])
    require(indices.shape == updates.shape, "the indices and the updates differ in shape")
    return x.shape


def _positions(shape: Shape) -> Array:
    return np.arange(prod(shape)).reshape(shape)


def _lines(call: Call, mask: Array, shape: Shape) -> Array:
    lines = np.zeros(with_length(shape, checked_axis(call["axis"], len(shape)), 1), bool)
    marked = mask.any(call["axis"], keepdims=True)
    lines[tuple(map(slice, np.shape(marked)))] = marked
    return lines


_scattering(
    "ScatterElements",
    _draw_elements,
    _elements_shape,
    lambda call, shape, at: _positions(shape)[element_coordinates(shape, at, call["axis"])],
    _lines,
)

_EMPTY_TUPLE_OPSET = 29


def _draw_nd(b: Builder) -> Draft:
    x = b.operand(min_rank=1, nonempty=True)
    attrs = _draw_reduction(b, x)
    if b.opset >= _EMPTY_TUPLE_OPSET and b.chance(0.05):
        indices = b.shaped(b.dtype(1), (1, 0))
    else:
        indices = draw_index_tuples(b, x.shape, 0, b.integer(1, x.rank), _replaces(attrs))
    return Draft((x, indices, b.shaped(x.dtype, _slices_shape(x, indices))), attrs)


def _slices_shape(x: Tensor, indices: Tensor) -> Shape:
    return indices.shape[:-1] + x.shape[indices.shape[-1] :]


def _nd_shape(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
    require(x.rank and indices.rank, "the data and the indices need at least one axis")
    require(indices.shape[-1] <= x.rank, "the index tuples are too long")
    require(updates.shape == _slices_shape(x, indices), "the updates have the wrong shape")
    return x.shape


def _nd_targets(call: Call, shape: Shape, indices: Array) -> Array:
    targets = _positions(shape)[tuple_coordinates(shape, indices)]
    return np.broadcast_to(targets, indices.shape[:-1] + shape[indices.shape[-1] :])


_scattering("ScatterND", _draw_nd, _nd_shape, _nd_targets, lambda call, mask, shape: mask.any())


def _draw_tensor_scatter(b: Builder) -> Draft:
    cache = b.operand(min_rank=2, nonempty=True)
    axis = b.integer(1, cache.rank - 1)
    length, circular = cache.shape[axis], b.chance()
    count = min(b.length(1), length) if b.chance() else b.integer(1, length)
    update = b.shaped(cache.dtype, with_length(cache.shape, axis, count))
    domain = Domain(0, 2 * length if circular else length - count, required=True)
    starts = b.shaped(INT64, cache.shape[:1], domain) if b.chance(0.8) else None
    attrs = {"mode": "circular"} if circular else b.optional(mode="linear")
    return Draft((cache, update, starts), attrs | axis_attribute(b, axis, cache.rank))


def _cache_shape(call: Call, cache: Tensor, update: Tensor, starts: Tensor | None = None) -> Shape:
    axis = checked_axis(call["axis"], cache.rank)
    require(axis, "the sequence axis cannot be the batch axis")
    require(call["mode"] in ("linear", "circular"), f"there is no mode {call['mode']}")
    require(
        update.rank == cache.rank
        and with_length(update.shape, axis, cache.shape[axis]) == cache.shape
        and update.shape[axis] <= cache.shape[axis],
        "the update does not fit the cache",
    )
    require(starts is None or starts.shape == cache.shape[:1], "each sample needs a write index")
    return cache.shape


def _tensor_scatter(call: Call, cache: Array, update: Array, starts: Array | None = None) -> Array:
    axis = checked_axis(call["axis"], cache.ndim)
    length, count = cache.shape[axis], update.shape[axis]
    starts = np.zeros(len(cache), np.int64) if starts is None else starts
    if (starts < 0).any():
        raise Unspecified("a write index is negative")
    require(call["mode"] == "circular" or (starts <= length - count).all(), "the cache overflows")
    y = cache.copy()
    if count:
        at = along(starts % length, 0, y.ndim) + along(np.arange(count), axis, y.ndim)
        np.put_along_axis(y, at % length, update, axis)
    return y


movement(
    "TensorScatter",
    draw=_draw_tensor_scatter,
    shape=_cache_shape,
    meaning=_tensor_scatter,
    reach=moved(0, 1),
)


def _draw_one_hot(b: Builder) -> Draft:
    # The depth must fit every dtype, int8 included.
    depth = min(b.length(1), 127)
    budget = room((depth,))
    # Most runtimes have kernels for few combinations of dtypes, and all of them for int64.
    indices = b.operand(
        dtype=INT64 if b.chance(0.4) else None,
        min_rank=1,  # ONNX's shape inference rejects a scalar
        max_rank=b.settings.max_rank,
        where=lambda shape: bulk(shape) <= budget,
        new=lambda: fitted(b.shape(1), budget),
        domain=b.choice((ANY, Domain(0, depth - 1), Domain(-depth - 2, depth + 1))),
    )
    dtype = b.choice((INT64, indices.dtype, b.dtype(1)))
    fraction = 0.5 if dtype in FLOATS and b.chance(0.2) else 0
    classes = b.constant(np.full((1,) * b.chance(0.3), depth + fraction), dtype)
    dtype = b.dtype(2)
    values = b.constant([0, 1], dtype) if b.chance(0.3) else b.shaped(dtype, (2,))
    rank = indices.rank + 1
    return Draft((indices, classes, values), axis_attribute(b, b.integer(0, rank - 1), rank))


def _one_hot_shape(call: Call, indices: Tensor, depth: Tensor, values: Tensor) -> Shape:
    axis, classes = checked_axis(call["axis"], indices.rank + 1), known_scalar(depth)
    require(values.shape == (2,), "there must be an off value and an on value")
    if not 1 <= classes < np.inf:
        raise Unspecified("there are no classes")
    if not indices.shape:
        raise Unspecified("the text allows a scalar, and ONNX's shape inference does not")
    return (*indices.shape[:axis], int(classes), *indices.shape[axis:])


def _one_hot(call: Call, indices: Array, depth: Array, values: Array) -> Any:
    axis, classes = checked_axis(call["axis"], indices.ndim + 1), int(depth.item())
    chosen = np.expand_dims(np.trunc(indices.astype(np.float64)), axis)
    hot = np.where(chosen < 0, chosen + classes, chosen) == along(
        np.arange(classes), axis, chosen.ndim
    )
    return np.where(hot, values[1], values[0])


def _one_hot_doubt(call: Call, y: Array, indices: Estimate, *others: Estimate) -> Any:
    """Where the cast to int64 depends on rounding, or is out of range."""
    x, error = indices.value.astype(np.float64), indices.error
    unsure = (np.trunc(x - error) != np.trunc(x + error)) | ~(np.abs(x) < 2.0**63)
    return np.expand_dims(unsure, call["axis"])


movement(
    "OneHot",
    draw=_draw_one_hot,
    shape=_one_hot_shape,
    meaning=_one_hot,
    doubt=_one_hot_doubt,
    reach=lambda call, masks, values: (
        _one_hot(call, values[0], values[1], masks[2]) | np.expand_dims(masks[0], call["axis"])
    ),
)
