"""Pooling over all spatial axes at once."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.errors import require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import draw_batch


def _draw(b: Builder) -> Draft:
    return Draft((draw_batch(b, 3, 5),), b.optional(p=b.integer(1, 4)))


def _shape(call: Call, x: Tensor) -> Shape:
    require(x.rank > 1, "the input has no channel axis")
    require(call.get("p", 1) > 0, "p must be positive")
    return x.shape[:2] + (1,) * (x.rank - 2)


def _over_space(fold: np.ufunc, x: Array, **options: Any) -> Any:
    return fold.reduce(x, tuple(range(2, x.ndim)), keepdims=True, **options)


_global_pool = partial(
    declare,
    draw=_draw,
    shape=_shape,
    reach=lambda call, masks, values: _over_space(np.logical_or, masks[0]),
    since=2,
)


def _average_error(call: Call, y: Array, x: Estimate) -> Any:
    terms = prod(x.value.shape[2:])
    return rounding.summation(call, _over_space(np.add, np.abs(x.value)), terms) / terms + np.abs(y)


_global_pool(
    "GlobalAveragePool",
    meaning=lambda call, x: _over_space(np.add, x) / prod(x.shape[2:]),
    error=_average_error,
    specials=Specials.INFINITIES,
)
_global_pool(
    "GlobalMaxPool",
    meaning=lambda call, x: _over_space(np.maximum, x, initial=-np.inf),
    # As in MaxPool, runtimes start from the lowest finite number.
    doubt=lambda call, y, x: y == -np.inf,
    specials=Specials.INFINITIES,
    monotone=True,
)
_global_pool(
    "GlobalLpPool",
    meaning=lambda call, x: _over_space(np.add, np.abs(x) ** call["p"]) ** (1 / call["p"]),
    error=lambda call, y, x: rounding.norm(call, y, call["p"], _over_space(np.add, x.value != 0)),
)
