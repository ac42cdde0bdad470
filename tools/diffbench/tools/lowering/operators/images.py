"""Resampling, in the conventions that the libraries share with ONNX."""

from __future__ import annotations

from math import prod

from diffbench.tools.lowering.node import Ints, Node, Value, lowers, require

_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def _resized(n: Node, x: Value, scales: Value | None, sizes: Value | None) -> Ints:
    axes = [*map(x.axis, n.get("axes") or range(x.rank))]
    if sizes and prod(sizes.shape):
        n.choice("keep_aspect_ratio_policy", ["stretch"], "stretch")
        lengths = n.known(sizes).tolist()
    else:
        assert scales is not None
        n.ignore("keep_aspect_ratio_policy")
        lengths = [x.shape[a] * s for a, s in zip(axes, n.known(scales).tolist(), strict=True)]
        # Otherwise the scale is not the ratio of the lengths, which is what the libraries use.
        require(all(length.is_integer() for length in lengths), "to a fractional length")
    chosen = dict(zip(axes, map(int, lengths), strict=True))
    return tuple(chosen.get(axis, length) for axis, length in enumerate(x.shape))


@lowers("Resize")
def _resize(
    n: Node,
    x: Value,
    region: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> str:
    require(n.version >= 11 and not n.get("antialias"), "with antialias, or before opset 11")
    shape = _resized(n, x, scales, sizes)
    require(x.is_float and prod(x.shape) and min(shape) > 0, "of integers, or of no elements")
    n.shapes = [shape]
    n.ignore("extrapolation_value", "nearest_mode", "cubic_coeff_a", "exclude_outside")
    mode = n.choice("mode", ("nearest", "linear", "cubic"))
    grid = n.choice("coordinate_transformation_mode", (*_HALF_PIXEL, "align_corners", "asymmetric"))
    changed = [(old, new) for old, new in zip(x.shape, shape, strict=True) if old != new]
    if grid == "pytorch_half_pixel":
        require(all(new > 1 for _, new in changed), "to a length of one, in this mode")
    if mode == "nearest":
        # Every convention that is left here repeats each element.
        require(all(not new % old for old, new in changed), "to the nearest, by a fraction")
        halves = ("round_prefer_floor", "round_prefer_ceil") if grid in _HALF_PIXEL else ()
        n.choice("nearest_mode", ("floor",) if grid == "asymmetric" else halves)
    else:
        require(grid in _HALF_PIXEL or (grid == "align_corners" and not n.is_jax), "on this grid")
    if mode == "cubic":
        kernel = (-0.5, 1) if n.is_jax else (-0.75, 0)
        require((n["cubic_coeff_a"], n["exclude_outside"]) == kernel, "with this cubic kernel")
    if n.is_jax:
        return f'jax.image.resize({x}, {shape}, "{mode}", antialias=False)'
    require(3 <= x.rank <= 5 and shape[:2] == x.shape[:2], "of other than 1 to 3 spatial axes")
    if mode == "nearest":
        return f'F.interpolate({x}, {shape[2:]}, mode="nearest")'
    require(mode == "linear" or x.rank == 4, "by cubics, of other than 2 spatial axes")
    options = f'mode="{("", "bi", "tri")[x.rank - 3]}{mode}"'
    return f"F.interpolate({x}, {shape[2:]}, {options}, align_corners={grid == 'align_corners'})"


@lowers("GridSample")
def _grid_sample(n: Node, x: Value, grid: Value) -> str:
    require(not n.is_jax, "at all")
    require(x.dtype == grid.dtype and x.rank in (4, 5), "of mixed types, or of this rank")
    require(prod(x.shape) and prod(grid.shape), "of an empty tensor")
    modes = ("nearest", "linear", "bilinear", *(("cubic", "bicubic") if x.rank == 4 else ()))
    mode = n.choice("mode", modes)
    mode = f"bi{mode}" if mode in ("linear", "cubic") else mode
    padding = n.choice("padding_mode", ("zeros", "border", "reflection"))
    return f'F.grid_sample({x}, {grid}, "{mode}", "{padding}", {bool(n["align_corners"])})'


@lowers("AffineGrid")
def _affine_grid(n: Node, theta: Value, given: Value) -> str:
    require(not n.is_jax, "at all")
    size, aligns = n.ints(given) or (), bool(n["align_corners"])
    # PyTorch puts a lone point in the middle, and ONNX in the corner.
    require(min(size) > 0 and not (aligns and 1 in size[2:]), "of no points, or of one")
    return f"F.affine_grid({theta}, {size}, align_corners={aligns})"
