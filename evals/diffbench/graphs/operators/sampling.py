"""Reading an image at computed positions: GridSample, AffineGrid and RoiAlign."""

from collections.abc import Sequence
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare, once_per_call
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import FLOAT32, FLOATS
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import affordable
from diffbench.graphs.rules.precision import coarsest, in_epsilons
from diffbench.graphs.rules.resampling import cubic_kernel, is_short, linear_kernel
from diffbench.graphs.rules.shapes import known_ints

# From this opset, GridSample takes any number of spatial axes, and its modes lose their "bi".
_ANY_RANK = 20
_PADDINGS = ("zeros", "border", "reflection")
# The text names no coefficient. This is the conformance cases' and PyTorch's.
_CUBIC_A = -0.75
# Beyond this, a position has no fraction left in any float type.
_FAR = 2.0**53


def _draw_lengths(b: Builder, count: int, *others: int) -> Shape:
    lengths: Shape = ()
    for _ in range(count):
        lengths += (affordable(b.length(1), *others, *lengths),)
    return lengths


def _modes(opset: int) -> tuple[str, ...]:
    return (
        ("nearest", "linear", "cubic") if opset >= _ANY_RANK else ("nearest", "bilinear", "bicubic")
    )


def _draw_grid_sample(b: Builder) -> Draft:
    any_rank = b.opset >= _ANY_RANK and b.chance(0.4)
    x = b.operand(min_rank=3 if any_rank else 4, max_rank=5 if any_rank else 4, nonempty=True)
    batch, count = x.shape[0], x.rank - 2
    real = x.dtype in FLOATS
    reach = b.choice((1, 1.5, 4))
    grid = b.operand(
        dtype=x.dtype if real and b.chance(0.9) else b.dtype(1),
        min_rank=x.rank,
        max_rank=x.rank,
        where=lambda s: (
            (s[0], s[-1]) == (batch, count) and affordable(x.shape[1], *s) == x.shape[1]
        ),
        new=lambda: (batch, *_draw_lengths(b, count, *x.shape[:2]), count),
        domain=Domain(-reach, reach),
    )
    attrs = b.optional(align_corners=b.integer(0, 1), padding_mode=b.choice(_PADDINGS))
    # An interpolated integer is truncated, so the least rounding error changes it.
    attrs |= b.optional(mode=b.choice(_modes(b.opset))) if real else {"mode": "nearest"}
    return Draft((x, grid), attrs)


def _grid_sample_shape(call: Call, x: Tensor, grid: Tensor) -> Shape:
    require(
        call["mode"] in _modes(call.opset) and call["padding_mode"] in _PADDINGS,
        "a mode is not one of those listed",
    )
    require(x.rank == 4 or (x.rank > 2 and call.opset >= _ANY_RANK), "X has the wrong rank")
    require(
        grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2),
        "the grid does not suit the input",
    )
    if 0 in x.shape[2:]:
        raise Unspecified("there is nothing to sample")
    return x.shape[:2] + grid.shape[1:-1]


def _pixels(call: Call, x: Array, grid: Array) -> Any:
    """The grid in pixels, with its last axis in the order of the spatial axes."""
    lengths = np.array(x.shape[2:])
    half = (lengths - bool(call["align_corners"])) / 2
    return np.clip(np.nan_to_num(grid[..., ::-1]) * half + (lengths - 1) / 2, -_FAR, _FAR)


def _padded(call: Call, index: Array, length: int) -> tuple[Array, Any]:
    """The pixel that stands in for each index, and whether there is one."""
    present: Any = True
    if call["padding_mode"] == "zeros":
        present = (index >= 0) & (index < length)
    elif call["padding_mode"] == "reflection":
        repeats_edge = not call["align_corners"]
        period = max(2 * (length - 1 + repeats_edge), 1)
        index = index % period
        index = np.minimum(index, period - repeats_edge - index)
    return np.clip(index, 0, length - 1).astype(np.intp), present


def _sample(call: Call, x: Array, grid: Array, envelope: bool = False) -> Any:
    """With `envelope`, the plain sum of every pixel that is, or almost is, read."""
    radius = _modes(call.opset).index(call["mode"])
    taps = []
    for at, length in zip(np.moveaxis(_pixels(call, x, grid), -1, 0), x.shape[2:], strict=True):
        centred = envelope or not radius
        nearest, options = np.rint(at) if centred else np.floor(at), []
        for offset in range(-radius if centred else 1 - radius, radius + 1):
            index, weight = _padded(call, nearest + offset, length)
            if not centred:
                distance = nearest + offset - at
                kernel = (
                    linear_kernel(distance) if radius == 1 else cubic_kernel(distance, _CUBIC_A)
                )
                weight = weight * kernel
            options.append((index, weight))
        taps.append(options)
    pixels, batch = np.moveaxis(x, 1, -1), np.arange(len(x)).reshape(-1, *[1] * len(taps))
    total: Any = np.zeros((), x.dtype)
    for corner in product(*taps):
        indices, weights = zip(*corner, strict=True)
        weight = np.asarray(prod(weights), None if radius else bool)[..., None]
        total = total + pixels[(batch, *indices)] * weight
    return np.moveaxis(total, -1, 1)


def _drift(x: Estimate, grid: Estimate) -> Any:
    """How far a correct tool's positions may be off, in pixels."""
    unit = coarsest(FLOAT32, grid.dtype, *[x.dtype] * (x.dtype in FLOATS)).epsilon
    return (unit * (np.abs(grid.value) + 1) + grid.error / 3)[..., ::-1] * x.value.shape[2:] / 2


def _grid_sample_error(call: Call, y: Array, x: Estimate, grid: Estimate) -> Any:
    if call["mode"] == "nearest" or x.dtype not in FLOATS:
        return 0
    unit, _, ceiling = coarsest(FLOAT32, x.dtype, grid.dtype)
    size = _sample(call, np.abs(x.value), grid.value, envelope=True)
    # The cubic's polynomial has terms several times as large as its value.
    slack = unit * (4 if "cubic" in call["mode"] else 1)
    return in_epsilons(x.dtype, size * (_drift(x, grid) + slack).sum(-1)[:, None], size > ceiling)


def _grid_sample_doubt(call: Call, y: Array, x: Estimate, grid: Estimate) -> Any:
    at, drift = _pixels(call, x.value, grid.value), _drift(x, grid)
    doubt = drift > 1 / 8
    if call["mode"] == "nearest":
        doubt |= np.abs(at - np.floor(at) - 0.5) <= 4 * drift
    elif x.dtype not in FLOATS:
        return np.True_
    elif "cubic" in call["mode"] and call["padding_mode"] == "border":
        # Either the position is moved to the border, or each of the pixels that it reads.
        doubt |= np.abs(grid.value[..., ::-1]) + 4 * drift > 1
    return doubt.any(-1)[:, None]


def _grid_sample_reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    x, grid = masks
    return x.any(tuple(range(2, x.ndim)), keepdims=True) | grid.any(-1)[:, None]


declare(
    "GridSample",
    draw=_draw_grid_sample,
    shape=_grid_sample_shape,
    meaning=_sample,
    error=_grid_sample_error,
    doubt=_grid_sample_doubt,
    reach=_grid_sample_reach,
)


def _draw_affine_grid(b: Builder) -> Draft:
    count = b.integer(2, 3)
    matrix = (count, count + 1)
    theta = b.operand(
        nonempty=True, where=lambda s: s[1:] == matrix, new=lambda: (b.length(1), *matrix)
    )
    attrs = b.optional(align_corners=b.integer(0, 1))
    aligned = attrs.get("align_corners")
    lengths = _draw_lengths(b, count, theta.shape[0], count, 2 if aligned else 1)
    if aligned:
        lengths = tuple([max(length, 2) for length in lengths])
    return Draft((theta, b.constant((theta.shape[0], b.length(1), *lengths))), attrs)


def _affine_grid_shape(call: Call, theta: Tensor, size: Tensor) -> Shape:
    target = known_ints(size)
    count = len(target) - 2
    require(count in (2, 3) and min(target) >= 0, "size must describe an image or a volume")
    require(theta.shape == (target[0], count, count + 1), "theta does not suit the size")
    return (target[0], *target[2:], count)


def _affine_grid(call: Call, theta: Array, size: Array) -> Any:
    # A single pixel cannot be aligned with both corners: this gives NaN, which is undecided.
    spans = [(2 * np.arange(n) + 1 - n) / (n - bool(call["align_corners"])) for n in size[2:]]
    points = np.stack([*np.meshgrid(*spans, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("nij,...j->n...i", theta, points)


def _affine_grid_error(call: Call, y: Array, theta: Estimate, size: Estimate) -> Array:
    magnitude = np.abs(theta.value).sum(-1).reshape(len(y), *[1] * (y.ndim - 2), y.shape[-1])
    # ONNX's function body spaces the points in float32, and Range may add up its steps.
    error = rounding.summation(call, magnitude, 4 + max(y.shape[1:]))
    return error * rounding.coefficient_slack(call)


declare(
    "AffineGrid",
    draw=_draw_affine_grid,
    shape=_affine_grid_shape,
    meaning=_affine_grid,
    error=_affine_grid_error,
)


_ROI_TRANSFORMS = ("half_pixel", "output_half_pixel")
# The text has no formula, so ONNX's conformance cases define the result, and only this closely.
_FOUR_DIGITS = 4e-5


def _draw_roi_align(b: Builder) -> Draft:
    x = b.operand(min_rank=4, max_rank=4, nonempty=True)
    count, height, width = _draw_lengths(b, 3, x.shape[1])
    attrs = b.optional(
        output_height=height,
        output_width=width,
        sampling_ratio=b.integer(0, 3),
        spatial_scale=b.choice((0.25, 0.5, 1.0, 2.0)),
        mode="max" if b.chance(0.05) else "avg",
        coordinate_transformation_mode=b.choice(_ROI_TRANSFORMS),
    )
    transform = attrs.get("coordinate_transformation_mode", "half_pixel")
    if b.has("coordinate_transformation_mode") and transform == "half_pixel":
        attrs.pop("spatial_scale", None)
    boxes = []
    for _ in range(count):
        starts = [b.real(0, length - 1) for length in x.shape[:1:-1]]
        ends = [b.real(s + 1, length) for s, length in zip(starts, x.shape[:1:-1], strict=True)]
        boxes.append(np.array(starts + ends) / attrs.get("spatial_scale", 1))
    images = b.shaped(b.dtype(2), (count,), Domain(0, x.shape[0] - 1, required=True))
    return Draft((x, b.constant(boxes, x.dtype), images), attrs)


def _roi_align_shape(call: Call, x: Tensor, rois: Tensor, images: Tensor) -> Shape:
    bins = (call["output_height"], call["output_width"])
    require(x.rank == 4 and images.rank == 1, "X or batch_indices has the wrong rank")
    require(rois.shape == (*images.shape, 4), "each region needs four coordinates and an index")
    require(min(bins) > 0 and call["sampling_ratio"] >= 0, "a size is out of range")
    require(call["mode"] in ("avg", "max"), "the mode is not one of those listed")
    if 0 in x.shape[2:]:
        raise Unspecified("there is nothing to sample")
    return (*images.shape, x.shape[1], *bins)


@once_per_call
def _bin_weights(call: Call, start: float, end: float, bins: int, length: int, drift: float) -> Any:
    """For one axis of one region, each pixel's share in each bin. NaN where the text is silent."""
    shifted = call.get("coordinate_transformation_mode") == "half_pixel"
    start, size = start * call["spatial_scale"], (end - start) * call["spatial_scale"]
    unsaid = np.full((bins, length), np.nan)
    # Without the shift, tools widen a region to one pixel.
    if not (0 if shifted else 1 - 1e-9) < size < 4 * length:
        return unsaid
    points = call["sampling_ratio"] or ceil(size / bins)
    rounded = drift and not (is_short(start) and is_short(size))
    if rounded and not call["sampling_ratio"] and abs(size - bins * round(size / bins)) < drift:
        return unsaid
    at = start - shifted / 2 + (np.arange(bins * points) + 0.5) * size / (bins * points)
    weights = linear_kernel(np.clip(at, 0, length - 1)[:, None] - np.arange(length))
    weights[(at <= drift - 1) | (at >= length - drift)] = np.nan
    return weights.reshape(bins, points, length).mean(1)


def _roi_align(call: Call, x: Array, rois: Array, images: Array, drift: float = 0) -> Array:
    require(((images >= 0) & (images < len(x))).all(), "a batch index is out of range")
    y = np.empty((len(rois), x.shape[1], call["output_height"], call["output_width"]))
    for region, (left, top, right, bottom), image in zip(y, rois, images, strict=True):
        rows = _bin_weights(call, top, bottom, y.shape[2], x.shape[2], drift)
        columns = _bin_weights(call, left, right, y.shape[3], x.shape[3], drift)
        region[...] = rows @ x[image] @ columns.T
    return y


def _roi_align_error(call: Call, y: Array, x: Estimate, rois: Estimate, images: Estimate) -> Array:
    # By the text, "max" takes the largest sample; by the conformance case, the largest weighted
    # corner of any sample.
    if call["mode"] == "max":
        return np.full(y.shape, np.nan)
    # The text does not say whether the half pixel is taken off before or after scaling.
    if call.get("coordinate_transformation_mode") == "half_pixel" and call["spatial_scale"] != 1:
        return np.full(y.shape, np.nan)
    unit, _, ceiling = coarsest(FLOAT32, x.dtype)
    drift = unit * max(x.value.shape[2:]) + np.max(rois.error, initial=0) * call["spatial_scale"]
    size = _roi_align(call, np.abs(x.value), rois.value, images.value, 8 * abs(drift))
    peak = np.abs(x.value).max((2, 3), keepdims=True)[images.value]
    terms = 4 * (call["sampling_ratio"] ** 2 or ceil(prod(x.value.shape[2:]) / prod(y.shape[2:])))
    error = unit * rounding.growth(terms) * size + (2 * abs(drift) + _FOUR_DIGITS) * peak
    return in_epsilons(x.dtype, error, peak * terms > ceiling)


declare(
    "RoiAlign",
    draw=_draw_roi_align,
    shape=_roi_align_shape,
    meaning=_roi_align,
    error=_roi_align_error,
    since=10,
)
