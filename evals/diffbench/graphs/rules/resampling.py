"""Interpolation kernels, and which input elements each output element of a Resize reads."""

from collections.abc import Callable
from math import ceil, floor
from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.declaration import Call, once_per_call
from diffbench.graphs.ir import Array
from diffbench.graphs.rules.precision import SINGLE

CROP = "tf_crop_and_resize"
NEAREST: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def linear_kernel(distance: Array) -> Any:
    return np.maximum(1 - np.abs(distance), 0)


def cubic_kernel(distance: Array, a: float) -> Array:
    """Keys' cubic convolution."""
    d = np.minimum(np.abs(distance), 2)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


def is_short(number: float) -> bool:
    """Whether it has so few bits that float32 rounds none of its small multiples."""
    return float(number * 64).is_integer()


class Stretch(NamedTuple):
    """One axis of a Resize."""

    length: int
    output: int
    scale: float
    # Whether the scale is that of another axis, by keep_aspect_ratio_policy.
    borrowed: bool = False
    start: float = 0
    end: float = 1


class Taps(NamedTuple):
    """Each array has a row for each output position."""

    indices: Array
    weights: Array
    drift: Array  # how far rounding may move the position
    outside: Array  # the position takes the extrapolation value
    open: Array  # correct tools may disagree


def _positions(transform: str, axis: Stretch, scale: float, width: float) -> tuple[Array, bool]:
    """Where each output element lies in the input, and whether float32 computes that exactly."""
    index, last = np.arange(axis.output, dtype=np.float64), axis.length - 1
    if transform in ("align_corners", CROP):
        if width <= 1:
            middle = (axis.start + axis.end) / 2 * last if transform == CROP else 0
            return index + middle, is_short(middle)
        step = (axis.end - axis.start) * last / (width - 1)
        return axis.start * last + index * step, is_short(step) and is_short(axis.start * last)
    exact = is_short(scale) and is_short(1 / scale)
    if transform == "asymmetric":
        return index / scale, exact
    if transform == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale, exact
    if transform == "pytorch_half_pixel" and width <= 1:
        return index, True
    if transform == "half_pixel_symmetric":
        offset = (axis.length - axis.output / scale) / 2
        return offset + (index + 0.5) / scale - 0.5, exact and not offset
    return (index + 0.5) / scale - 0.5, exact


def _other_readings(transform: str, axis: Stretch) -> list[Array]:
    """The positions according to the other ways in which the specification can be read."""
    length, output, scale = axis[:3]
    readings = []
    if abs(length * scale - output) > 1e-9:
        # The text's length_resized is a whole number. In the conformance cases it is not.
        readings.append(_positions(transform, axis, scale, length * scale)[0])
        # Its scale is the ratio of the lengths. The conformance cases overrule that, but none has
        # a borrowed scale that matters, or a scale too close to 1 to change the length.
        if axis.borrowed or output == length:
            readings.append(_positions(transform, axis, output / length, output)[0])
    if transform == "align_corners" and output == 1:  # the formula is 0 / 0
        readings.append(np.array([length - 1.0]))
    if transform == "tf_half_pixel_for_nn" and scale == 1:  # the formula shifts even the batch
        readings.append(np.arange(output, dtype=np.float64))
    return readings


@once_per_call
def resize_taps(call: Call, axis: Stretch) -> Taps:
    transform, last = call["coordinate_transformation_mode"], axis.length - 1
    at, exact = _positions(transform, axis, axis.scale, axis.output)
    drift = (0 if exact else SINGLE) * (np.abs(at) + 1)
    if transform == CROP:
        drift = drift + (0 if exact else SINGLE) * abs(axis.start) * last
    elif transform == "half_pixel_symmetric" and not exact:
        drift = drift + SINGLE * axis.length
    if transform in ("asymmetric", "align_corners", CROP) and not axis.start and axis.output > 1:
        drift[0] = 0
    # ONNX Runtime takes whatever is within 1e-6 of a tie for one.
    rivals = [at - 8 * drift, at + 8 * drift]
    others = _other_readings(transform, axis)

    def beyond(positions: Array) -> Any:
        return ((positions < 0) | (positions > last)) & (transform == CROP)

    open_ = np.any([beyond(rival) != beyond(at) for rival in rivals + others], 0)
    if call["mode"] == "nearest":
        picks = np.clip(NEAREST[call["nearest_mode"]](np.array([at, *rivals, *others])), 0, last)
        open_ |= (picks != picks[0]).any(0)
        indices, weights = picks[0, :, None], np.ones((axis.output, 1))
    else:
        for other in others:
            open_ |= np.abs(other - at) > 1e-9
        indices, weights = _filter(call, axis, at)
        open_ |= bool(call.get("antialias") and axis.borrowed and others)
    return Taps(np.clip(indices, 0, last).astype(np.intp), weights, drift, beyond(at), open_)


def _filter(call: Call, axis: Stretch, at: Array) -> tuple[Array, Array]:
    """Includes the neighbours of weight 0, which a position off by a rounding error reads."""
    cubic = call["mode"] == "cubic"
    squeeze = min(axis.scale, 1) if call.get("antialias") else 1
    radius = (2 if cubic else 1) / squeeze
    indices = np.rint(at)[:, None] + np.arange(floor(-radius), ceil(radius) + 1)
    distance = (indices - at[:, None]) * squeeze
    weights = cubic_kernel(distance, call["cubic_coeff_a"]) if cubic else linear_kernel(distance)
    if call["exclude_outside"]:
        weights = weights * ((indices >= 0) & (indices < axis.length))
    return indices, weights / weights.sum(1, keepdims=True)
