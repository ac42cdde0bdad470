"""The discrete Fourier transform, and the window functions that go with it."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.dtypes import FLOATS, FROM_ONNX, NATIVE, TO_ONNX
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, DType, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import affordable
from diffbench.graphs.rules.reach import everywhere
from diffbench.graphs.rules.shapes import checked_axis, known


def _draw_dft(b: Builder) -> Draft:
    x = b.operand(
        min_rank=3,
        nonempty=True,
        where=lambda shape: shape[-1] <= 2,
        new=lambda: (*b.shape(2, 3, least=1), b.integer(1, 2)),
    )
    attrs = b.optional(inverse=b.integer(0, 1))
    axis = 1 if b.has("axis") else x.rank - 2
    spelled = None
    if b.chance(0.7):
        axis = b.integer(0, x.rank - 2)
        spelled = b.spell_axis(axis, x.rank)
    inverse = attrs.get("inverse", 0)
    if x.shape[-1] == 1 + inverse and x.shape[axis] > inverse:
        attrs |= b.optional(onesided=b.integer(0, 1))
    length = None
    if b.chance(0.4):
        wanted = affordable(b.length(1) + b.integer(0, 4), prod(x.shape) // x.shape[axis])
        if inverse and attrs.get("onesided"):
            wanted = 2 * x.shape[axis] - b.integer(1, 2)
        length = b.constant(wanted, b.dtype(1))
    if spelled is None:
        return Draft((x, length), attrs)
    if b.has("axis"):
        return Draft((x, length), attrs | {"axis": spelled})
    return Draft((x, length, b.constant(spelled)), attrs)


def _scalar(value: Array) -> int:
    if value.size != 1:
        raise Unspecified("a scalar is expected")
    return int(value.item())


def _signal(
    call: Call, shape: Shape, length: Array | None = None, axis: Array | None = None
) -> tuple[int, int]:
    """The axis and the length of the transform."""
    along = checked_axis(call.get("axis", -2) if axis is None else _scalar(axis), len(shape))
    require(along < len(shape) - 1, "the last axis holds the parts of a number")
    if length is not None:
        return along, _scalar(length)
    return along, 2 * (shape[along] - 1) if call["onesided"] and call["inverse"] else shape[along]


def _dft_shape(call: Call, x: Tensor, *others: Tensor | None) -> Shape:
    axis, length = _signal(call, x.shape, *[known(t) if t else None for t in others])
    parts = (1 + bool(call["inverse"]),) if call["onesided"] else (1, 2)
    require(x.shape[-1] in parts, "the input is not real or complex as the mode needs")
    if length < 1 or not x.shape[axis]:
        raise Unspecified("the signal is empty")
    shape = [*x.shape[:-1], 1 if call["onesided"] and call["inverse"] else 2]
    shape[axis] = length // 2 + 1 if call["onesided"] and not call["inverse"] else length
    return tuple(shape)


def _dft(call: Call, x: Array, *others: Array | None) -> Array:
    axis, length = _signal(call, x.shape, *others)
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    if call["onesided"] and call["inverse"]:
        return np.fft.irfft(signal, length, axis)[..., None]
    forward = np.fft.rfft if call["onesided"] else np.fft.fft
    y = (np.fft.ifft if call["inverse"] else forward)(signal, length, axis)
    return np.stack([y.real, y.imag], -1)


def _dft_error(call: Call, y: Array, x: Estimate, *others: Estimate | None) -> Any:
    axis, length = _signal(call, x.value.shape, *[t.value if t else None for t in others])
    size = np.abs(x.value).sum((axis, -1), keepdims=True)
    # An angle that is not reduced first, as in Bluestein's chirp, is off by `length` epsilons.
    angles = 2 * length * np.sqrt((x.value**2).sum((axis, -1), keepdims=True))
    error = rounding.summation(call, 2 * size, length) + angles
    if not call["inverse"]:
        return error
    # The text does not say how a half spectrum of another length is padded or cut.
    if call["onesided"] and x.value.shape[axis] != length // 2 + 1:
        return np.nan
    # ONNX Runtime holds 1 / length in float32.
    return error * (1 + call["onesided"]) / length + np.abs(y) * rounding.coefficient_slack(call)


def _dft_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    axis, _ = _signal(call, masks[0].shape, *values[1:])
    return masks[0].any((axis, -1), keepdims=True) | everywhere(call, masks[1:], values)


declare("DFT", draw=_draw_dft, shape=_dft_shape, meaning=_dft, error=_dft_error, reach=_dft_reach)


def _draw_window(b: Builder) -> Draft:
    attrs = b.optional(periodic=b.integer(0, 1), alpha=b.real(0.5, 1), beta=b.real(0, 0.5))
    wanted = [dtype for dtype in NATIVE if dtype in FLOATS and dtype.name in b.settings.dtypes]
    if wanted:
        attrs |= b.optional(output_datatype=TO_ONNX[b.choice(wanted)])
    return Draft((b.constant(b.length(2), b.dtype()),), attrs)


def _window_shape(call: Call, size: Tensor) -> Shape:
    length = _scalar(known(size))
    require(length > 0, "the size must be positive")
    return (length,)


def _window_dtype(call: Call, size: Tensor) -> DType:
    dtype = FROM_ONNX.get(call["output_datatype"])
    require(
        dtype is not None and dtype in call.schema.outputs[0].dtypes, "the dtype is not allowed"
    )
    return FROM_ONNX[call["output_datatype"]]


def _window(name: str, coefficients: Callable[[Call], Sequence[float]]) -> None:
    def meaning(call: Call, size: Array) -> Any:
        length = _scalar(size)
        angles = 2 * np.pi * np.arange(length) / (length - (not call["periodic"]))
        return sum(weight * np.cos(k * angles) for k, weight in enumerate(coefficients(call)))

    declare(
        name,
        draw=_draw_window,
        shape=_window_shape,
        dtype=_window_dtype,
        meaning=meaning,
        # ONNX's function bodies compute in float32.
        error=lambda call, y, size: (
            4 * rounding.coefficient_slack(call) if call.dtype in FLOATS else 0
        ),
        doubt=lambda call, y, size: call.dtype not in FLOATS,
    )


_window("HannWindow", lambda call: (0.5, -0.5))
_window("HammingWindow", lambda call: (call.get("alpha", 25 / 46), -call.get("beta", 21 / 46)))
_window("BlackmanWindow", lambda call: (0.42, -0.5, 0.08))
