"""Operators that make a tensor from attributes and a few parameters."""

from fractions import Fraction
from math import ceil, isfinite
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.domains import ANY, leaf_values
from diffbench.graphs.dtypes import FLOAT32, FLOATS, FROM_ONNX, INT64, TO_ONNX, widen
from diffbench.graphs.errors import Unknown, Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, DType, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import output_dtype
from diffbench.graphs.rules.kinds import movement
from diffbench.graphs.rules.reach import nowhere
from diffbench.graphs.rules.shapes import as_tensors, known_ints, known_scalar

_PLAIN_FORMS = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


def _draw_constant(b: Builder) -> Draft:
    dtype = output_dtype(b)
    forms = [name for name, held in _PLAIN_FORMS.items() if held == dtype and b.has(name)]
    if not forms or b.chance(0.3):
        return Draft((), {"value": leaf_values(dtype, b.shape(), ANY, b.random())})
    form = b.choice(forms)
    values = leaf_values(dtype, (b.length(1),), ANY, b.random()).tolist()
    return Draft((), {form: tuple(values) if form.endswith("s") else values[0]})


def _constant(call: Call) -> Array:
    require(len(call.attrs) == 1, "exactly one attribute must hold the value")
    ((form, value),) = call.attrs.items()
    if form != "value" and form not in _PLAIN_FORMS:
        raise Unknown("Constant")
    return np.asarray(value, _PLAIN_FORMS.get(form))


movement(
    "Constant",
    draw=_draw_constant,
    shape=lambda call: _constant(call).shape,
    dtype=lambda call: _constant(call).dtype,
    meaning=lambda call: widen(_constant(call)),
    reach=nowhere,
    since=1,
)


def _draw_constant_of_shape(b: Builder) -> Draft:
    # The shape of an earlier tensor lets later nodes combine the two.
    like = b.pick(lambda tensor: True) if b.reusable and b.chance() else None
    shape = b.constant(like.shape if like else b.shape())
    dtype = output_dtype(b)
    if (dtype == FLOAT32 and b.chance(0.3)) or b.chance(0.05):
        return Draft((shape,))
    value = leaf_values(dtype, (1,), ANY, b.random())
    return Draft((shape,), {"value": np.array([b.integer(0, 1)], dtype) if b.chance() else value})


def _filling(call: Call) -> Array:
    value: Array = call.get("value", np.zeros(1, FLOAT32))
    require(value.size == 1, "the value must have one element")
    return value.reshape(())


def _requested_shape(call: Call, shape: Tensor) -> Shape:
    lengths = known_ints(shape)
    require(min(lengths, default=0) >= 0, "a length is negative")
    return tuple(lengths)


movement(
    "ConstantOfShape",
    draw=_draw_constant_of_shape,
    shape=_requested_shape,
    dtype=lambda call, shape: _filling(call).dtype,
    meaning=lambda call, shape: np.full(shape.tolist(), widen(_filling(call))),
    reach=nowhere,
    since=9,
)


def _draw_range(b: Builder) -> Draft:
    dtype, count = b.dtype(), 0 if b.chance(0.05) else b.length()
    real = dtype in FLOATS
    start: float = b.choice((0, b.integer(-7, 7), b.integer(-24, 24) / 8 if real else 1))
    delta: float = b.choice((1, 1, -1, 2, -2, 3, -3))
    if real and b.chance():
        delta *= b.choice((0.5, 0.25, 0.1, 0.3))
        # Half a step short, so that no rounding changes the number of elements.
        short = delta / 2
    else:
        short = b.integer(0, int(abs(delta)) - 1) * (1 if delta > 0 else -1)
    if dtype.itemsize == 8 and b.chance(0.1):
        start += b.choice((2**31 - 2, -(2**33), 2**24))
    limit = start + count * delta - short
    inputs = [b.constant(value, dtype) for value in (start, limit, delta)]
    return Draft(inputs, b.optional(stash_type=TO_ONNX[FLOAT32]))


def _range_length(start: Tensor, limit: Tensor, delta: Tensor) -> int:
    first, last, step = numbers = [known_scalar(x) for x in (start, limit, delta)]
    if not step or not all(map(isfinite, numbers)):
        raise Unspecified("the range has no end")
    return max(ceil((Fraction(last) - Fraction(first)) / Fraction(step)), 0)


def _range_shape(call: Call, start: Tensor, limit: Tensor, delta: Tensor) -> Shape:
    if start.rank or limit.rank or delta.rank:
        raise Unspecified("some tools take a list of one for a scalar, and some refuse it")
    length = _range_length(start, limit, delta)
    if start.dtype in FLOATS:
        first, last, step = (known_scalar(x) for x in (start, limit, delta))
        with np.errstate(all="ignore"):
            for real in (start.dtype.type, np.float64):
                if max(np.ceil(float((real(last) - real(first)) / real(step))), 0) != length:
                    raise Unspecified("the number of elements depends on rounding")
    return (length,)


def _range(call: Call, start: Array, limit: Array, delta: Array) -> Array:
    steps = np.arange(_range_length(*as_tensors(start, limit, delta))).astype(start.dtype)
    return np.asarray(start + steps * delta)


def _range_error(call: Call, y: Array, start: Estimate, limit: Estimate, delta: Estimate) -> Any:
    # ONNX's own function adds delta over and over, which is exact only on a coarse enough grid.
    steps = np.arange(y.size)
    magnitude = np.abs(start.value) + steps * np.abs(delta.value)
    grid = max(Fraction(x.value.item()).denominator for x in (start, delta))
    exact = magnitude * call.limits.epsilon <= 1 / grid
    return np.where(exact, 0, rounding.summation(call, magnitude, steps))


declare("Range", draw=_draw_range, shape=_range_shape, meaning=_range, error=_range_error)


def _draw_eye_like(b: Builder) -> Draft:
    x = b.operand(min_rank=2, max_rank=2)
    rows, columns = x.shape
    k = b.integer(-rows - 1, columns + 1) if b.chance() else b.integer(-1, 1)
    return Draft((x,), b.optional(k=k, dtype=TO_ONNX[output_dtype(b)]))


def _eye_shape(call: Call, x: Tensor) -> Shape:
    require(x.rank == 2, "the input must have rank 2")
    return x.shape


def _eye_dtype(call: Call, x: Tensor) -> DType:
    dtype = FROM_ONNX.get(call.get("dtype", TO_ONNX[x.dtype]))
    require(dtype in call.schema.outputs[0].dtypes, "the output cannot have that dtype")
    return np.dtype(dtype)


declare(
    "EyeLike",
    draw=_draw_eye_like,
    shape=_eye_shape,
    dtype=_eye_dtype,
    meaning=lambda call, x: np.eye(x.shape[0], x.shape[1], call["k"], bool),
    reach=nowhere,
    specials=Specials.ALL,
    since=9,
)
