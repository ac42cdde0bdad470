"""Resize."""

from collections.abc import Sequence
from fractions import Fraction
from math import floor, prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.dtypes import FLOAT32, FLOATS
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.draws import spelled
from diffbench.graphs.rules.precision import SINGLE, coarsest, in_epsilons
from diffbench.graphs.rules.reach import everywhere
from diffbench.graphs.rules.resampling import CROP, NEAREST, Stretch, Taps, resize_taps
from diffbench.graphs.rules.shapes import checked_axes, known_list

_MODES = ("nearest", "linear", "cubic")
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}
_SCALES = (0.25, 0.375, 0.5, 0.5, 0.6, 0.75, 1.25, 1.5, 1.7, 2.0, 2.0, 2.0, 2.5, 3.0, 4.0)
# Before this opset, roi and scales cannot be omitted, only empty.
_OPTIONAL_INPUTS = 13


def _transforms(opset: int) -> tuple[str, ...]:
    common = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", CROP)
    if opset < 13:
        return (*common, "tf_half_pixel_for_nn")
    return common if opset < 19 else (*common, "half_pixel_symmetric")


def _scaled_length(length: int, scale: float) -> int | None:
    """None if it depends on the precision of the product."""
    output = floor(length * scale)
    return output if output == floor(np.float32(length * scale)) else None


def _draw_filter(b: Builder, x: Tensor) -> dict[str, Any]:
    # The text does not say how an interpolated integer is rounded.
    mode = b.choice(_MODES) if x.dtype in FLOATS else "nearest"
    transform = b.choice(("half_pixel", *_transforms(b.opset)))
    attrs: dict[str, Any] = {}
    if transform == "tf_half_pixel_for_nn":
        mode, attrs = "nearest", b.optional(nearest_mode="floor")
    elif mode == "nearest":
        attrs = b.optional(nearest_mode=b.choice(tuple(NEAREST)))
    elif b.has("antialias") and b.chance(0.4):
        attrs["antialias"] = int(b.chance(0.9))
    if mode == "cubic":
        attrs |= b.optional(cubic_coeff_a=b.choice((-0.5, -0.75, -1.0)))
    if mode == "cubic" or attrs.get("antialias"):
        attrs |= b.optional(exclude_outside=b.integer(0, 1))
    if transform == CROP:
        value = b.real(-8, 8) if x.dtype in FLOATS else float(b.integer(0, 1))
        attrs |= b.optional(extrapolation_value=value)
    if mode != "nearest" or b.chance():
        attrs["mode"] = mode
    if transform != "half_pixel" or b.chance():
        attrs["coordinate_transformation_mode"] = transform
    return attrs


def _draw_scales(b: Builder, shape: Shape, axes: Sequence[int], least: int) -> dict[int, float]:
    """Scales that give each axis a certain length of at least `least`, or else 1."""
    scales, size = dict.fromkeys(range(len(shape)), 1.0), prod(shape)
    for axis in axes:
        for scale in (float(np.float32(b.choice(_SCALES))), 2.0):
            output = _scaled_length(shape[axis], scale) or 0
            fits = size // shape[axis] * output <= MAX_ELEMENTS
            if fits and output >= least and output != shape[axis]:
                scales[axis], size = scale, size // shape[axis] * output
                break
    return scales


def _draw(b: Builder) -> Draft:
    # Runtimes interpolate images best, and often nothing else.
    image = b.settings.max_rank >= 4 and b.chance()
    x = b.operand(min_rank=4 if image else 1, max_rank=4 if image else 5, nonempty=True)
    shape, rank, attrs = x.shape, x.rank, _draw_filter(b, x)
    transform = attrs.get("coordinate_transformation_mode")
    changed = list(range(2 if rank > 2 else 0, rank))
    if b.chance(0.25):
        changed = b.sample(range(rank), b.integer(1, rank))
    listed = list(range(rank))
    if b.has("axes") and b.chance(0.4):
        listed = b.sample(changed, len(changed))
        attrs["axes"] = spelled(b, listed, rank)
    scales = _draw_scales(b, shape, changed, 2 if transform == "align_corners" else 1)
    widths = [shape[axis] * scales[axis] for axis in listed]
    absent = b.constant([], FLOAT32) if b.opset < _OPTIONAL_INPUTS else None
    roi = absent
    if transform == CROP:
        starts = [b.real(-0.25, 0.6) if axis in changed else 0 for axis in listed]
        ends = [b.real(0.4, 1.25) if axis in changed else 1 for axis in listed]
        roi = b.constant(starts + ends, FLOAT32 if b.chance(0.8) else b.dtype(1))
    elif b.chance() and (transform != "align_corners" or all(w.is_integer() for w in widths)):
        return Draft((x, roi, b.constant([scales[axis] for axis in listed], FLOAT32)), attrs)
    sizes = [floor(width) for width in widths]
    if b.has("keep_aspect_ratio_policy") and b.chance(0.5 if "axes" in attrs else 0.15):
        policy = b.choice(tuple(_POLICIES))
        kept = _kept_aspect([shape[axis] for axis in listed], sizes, policy)
        outputs = [axis.output for axis in kept or ()]
        others = prod(n for axis, n in enumerate(shape) if axis not in listed)
        if kept and 0 < prod(outputs) * others <= MAX_ELEMENTS:
            attrs["keep_aspect_ratio_policy"] = policy
    return Draft((x, roi, absent, b.constant(sizes)), attrs)


def _kept_aspect(lengths: list[int], sizes: list[int], policy: str) -> list[Stretch] | None:
    """None if a length hangs on rounding."""
    pairs = list(zip(lengths, sizes, strict=True))
    if (pick := _POLICIES[policy]) is None:
        return [Stretch(length, size, size / length) for length, size in pairs]
    scale = pick(Fraction(size, length) for length, size in pairs)
    halfway = any((scale * length).denominator == 2 for length in lengths)
    if halfway and scale.denominator.bit_count() > 1:
        return None
    return [Stretch(n, floor(scale * n + Fraction(1, 2)), float(scale), True) for n in lengths]


def _stretches(
    call: Call,
    shape: Shape,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> list[Stretch]:
    axes = checked_axes(call.get("axes") or range(len(shape)), len(shape))
    lengths = [shape[axis] for axis in axes]
    factors: list[float] = [] if scales is None else scales.tolist()
    targets: list[int] = [] if sizes is None else sizes.tolist()
    require(not (factors and targets), "both scales and sizes are given")
    require(len(factors or targets) == len(axes), "each axis needs one scale or one size")
    if factors:
        require(all(0 < scale < np.inf for scale in factors), "a scale is not positive")
        listed = []
        for length, scale in zip(lengths, factors, strict=True):
            if (output := _scaled_length(length, scale)) is None:
                raise Unspecified("an output length hangs on rounding")
            listed.append(Stretch(length, output, scale))
    else:
        require(min(targets, default=0) >= 0, "a size is negative")
        if 0 in lengths:
            raise Unspecified("an empty axis has no scale")
        kept = _kept_aspect(lengths, targets, call.get("keep_aspect_ratio_policy", "stretch"))
        if kept is None:
            raise Unspecified("an output length hangs on rounding")
        listed = kept
    if call["coordinate_transformation_mode"] == CROP:
        ends = [] if roi is None else roi.tolist()
        require(len(ends) == 2 * len(axes), "roi needs a start and an end for each axis")
        listed = [s._replace(start=ends[i], end=ends[len(axes) + i]) for i, s in enumerate(listed)]
        if not np.isfinite(ends).all() or (factors and any(s.end - s.start != 1 for s in listed)):
            raise Unspecified("the text scales the roi, and ONNX's inference the whole input")
    by_axis = dict(zip(axes, listed, strict=True))
    return [by_axis.get(axis, Stretch(n, n, 1)) for axis, n in enumerate(shape)]


def _shape(call: Call, x: Tensor, roi: Tensor | None = None, *targets: Tensor | None) -> Shape:
    transform = call["coordinate_transformation_mode"]
    require(
        call["mode"] in _MODES
        and call["nearest_mode"] in NEAREST
        and transform in _transforms(call.opset)
        and call.get("keep_aspect_ratio_policy", "stretch") in _POLICIES,
        "a mode is not one of those listed",
    )
    given = [t and known_list(t) for t in (roi if transform == CROP else None, *targets)]
    return tuple([axis.output for axis in _stretches(call, x.shape, *given)])


def _plan(call: Call, x: Array, *others: Array | None) -> dict[int, Taps]:
    """The taps of each axis that changes."""
    shifts = call["coordinate_transformation_mode"] == "tf_half_pixel_for_nn"
    plan = {}
    for axis, stretch in enumerate(_stretches(call, x.shape, *others)):
        if not stretch.output:
            none = np.zeros(0, bool)
            plan[axis] = Taps(np.zeros((0, 1), np.intp), np.zeros((0, 1)), none, none, none)
        elif shifts or (stretch.scale, stretch.start, stretch.end) != (1, 0, 1):
            plan[axis] = resize_taps(call, stretch)
    return plan


def _along(axis: int, rank: int, vector: Array) -> Array:
    return vector.reshape(len(vector), *[1] * (rank - axis - 1))


def _flagged(plan: dict[int, Taps], rank: int, field: str) -> Any:
    """The output elements whose position on any axis has the flag."""
    mask: Any = np.False_
    for axis, taps in plan.items():
        mask = mask | _along(axis, rank, getattr(taps, field))
    return mask


def _weigh(x: Array, plan: dict[int, Taps], weights: Any = lambda taps: taps.weights) -> Array:
    for axis, taps in plan.items():
        columns = zip(taps.indices.T, weights(taps).T, strict=True)
        x = np.asarray(sum(x.take(i, axis) * _along(axis, x.ndim, w) for i, w in columns))
    return x


def _resize(call: Call, x: Array, *others: Array | None) -> Array:
    plan = _plan(call, x, *others)
    if call["mode"] == "nearest":
        for axis, taps in plan.items():
            x = x.take(taps.indices[:, 0], axis)
    else:
        x = _weigh(x, plan)
    outside = _flagged(plan, x.ndim, "outside")
    if not outside.any():
        return x
    return np.where(outside, np.array(call["extrapolation_value"]).astype(x.dtype), x)


def _values(inputs: Sequence[Estimate | None]) -> list[Array | None]:
    return [x.value if x else None for x in inputs]


def _error(call: Call, y: Array, x: Estimate, *others: Estimate | None) -> Any:
    if x.dtype not in FLOATS:
        return 0
    plan = _plan(call, x.value, *_values(others))
    outside = _flagged(plan, y.ndim, "outside")
    if call["mode"] == "nearest":
        return np.where(outside, np.abs(y), 0)
    # Even for float64 data, tools compute the weights in float32.
    unit, _, ceiling = coarsest(x.dtype)
    slack = max(unit, SINGLE) * (2 if call["mode"] == "cubic" else 0.5)
    size = np.abs(x.value)
    plain = _weigh(size, plan, lambda taps: np.abs(taps.weights))
    wide = _weigh(size, plan, lambda taps: np.abs(taps.weights) + taps.drift[:, None] + slack)
    terms = prod(taps.indices.shape[1] for taps in plan.values())
    error = wide - plain + unit * rounding.growth(terms) * plain
    peak = _weigh(size, plan, lambda taps: np.ones_like(taps.weights))
    return np.where(outside, np.abs(y), in_epsilons(x.dtype, error, peak > ceiling))


def _doubt(call: Call, y: Array, x: Estimate, *others: Estimate | None) -> Any:
    plan = _plan(call, x.value, *_values(others))
    doubt = _flagged(plan, y.ndim, "open")
    if x.dtype in FLOATS:
        return doubt
    if call["mode"] != "nearest":
        return np.True_
    fill = call["extrapolation_value"]
    fits = fill.is_integer() and call.limits.lowest <= fill <= call.limits.largest
    return doubt | (_flagged(plan, y.ndim, "outside") & (not fits))


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    if everywhere(call, masks[1:], values):
        return np.True_
    plan = _plan(call, *values)
    if call["mode"] != "nearest":
        # A tool may also filter an axis that keeps its length, and 0 times NaN is NaN.
        unchanged = [(a, n) for a, n in enumerate(masks[0].shape) if a not in plan]
        plan |= {axis: resize_taps(call, Stretch(n, n, 1)) for axis, n in unchanged}
    return _weigh(masks[0], plan, lambda taps: np.ones_like(taps.weights)) > 0


declare(
    "Resize", draw=_draw, shape=_shape, meaning=_resize, error=_error, doubt=_doubt, reach=_reach
)
