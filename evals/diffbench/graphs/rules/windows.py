"""Sliding windows, for convolution and pooling: their attributes, geometry and contents."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, once_per_call
from diffbench.graphs.domains import ANY, Domain
from diffbench.graphs.errors import Invalid, Unspecified, require
from diffbench.graphs.ir import Array, Shape, Tensor

SAME = ("SAME_UPPER", "SAME_LOWER")
PADDINGS = ("NOTSET", "NOTSET", "NOTSET", "VALID", *SAME)
# The judge copies every window, so a drawn kernel has at most this many elements.
MAX_TAPS = 128
# From this opset, MaxPool and AveragePool drop a last window that starts beyond the input.
_DROPS_LATE_WINDOWS = 22


class Axis(NamedTuple):
    """One spatial axis."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    output: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far `ceil_mode` takes the last window beyond the padding."""
        end = (self.output - 1) * self.stride + self.extent
        return max(0, end - self.before - self.length - self.after)


def placement(call: Call, shape: Shape, kernel: Shape) -> tuple[Shape, Shape, Shape, str]:
    """The strides, dilations, pads and auto_pad, with their defaults."""
    count = len(shape) - 2
    strides = call.get("strides") or (1,) * count
    dilations = call.get("dilations") or (1,) * count
    pads = call.get("pads") or (0,) * (2 * count)
    padding = call.get("auto_pad", "NOTSET")
    require(count >= 1, "the input has no spatial axis")
    require(
        len(kernel) == len(strides) == len(dilations) == count and len(pads) == 2 * count,
        "the kernel, strides, dilations and pads must match the spatial axes",
    )
    require(min(*kernel, *strides, *dilations) >= 1 and min(pads) >= 0, "a size is out of range")
    if padding not in PADDINGS:
        raise Invalid(f"auto_pad cannot be {padding!r}")
    if padding != "NOTSET" and "pads" in call.attrs:
        raise Unspecified("both auto_pad and pads are set")
    return strides, dilations, pads, padding


def split_padding(total: int, padding: str) -> tuple[int, int]:
    """Before and after. Only SAME_UPPER puts the odd one after."""
    before = total // 2 if padding == "SAME_UPPER" else total - total // 2
    return before, total - before


@once_per_call
def geometry(call: Call, shape: Shape, kernel: Shape) -> list[Axis]:
    """The windows over an input of shape (batch, channels, *spatial)."""
    strides, dilations, pads, padding = placement(call, shape, kernel)
    count, ceil = len(kernel), call.get("ceil_mode")
    axes = []
    for i, length in enumerate(shape[2:]):
        stride, before, after = strides[i], pads[i], pads[count + i]
        extent = (kernel[i] - 1) * dilations[i] + 1
        if padding in SAME:
            total = _same_padding(length, extent, stride)
            # Read literally, the formula crops the input; most tools pad nothing. At -1 both agree.
            if total < -1:
                raise Unspecified("auto_pad asks for negative padding")
            before, after = split_padding(max(total, 0), padding)
        room = length + before + after - extent
        if room < 0:
            raise Unspecified("the window is larger than the padded input")
        output = room // stride + 1
        if ceil and room % stride and padding not in SAME:
            if padding == "VALID":
                raise Unspecified("the text and ONNX's inference differ on VALID with ceil_mode")
            output += 1
        if ceil and (output - 1) * stride >= before + length:
            if call.opset < _DROPS_LATE_WINDOWS or call.operator.name == "LpPool":
                raise Unspecified("the last window starts beyond the input")
            output -= 1
        axes.append(Axis(length, kernel[i], stride, dilations[i], before, after, output))
    return axes


def _same_padding(length: int, extent: int, stride: int) -> int:
    return (length - 1) // stride * stride + extent - length


def windows(x: Array, axes: list[Axis], fill: Any, overhang: Any = None) -> Array:
    """A view of shape (batch, channels, *output, *kernel). Padding holds `fill`."""
    x = _padded(x, [(axis.before, axis.after) for axis in axes], fill)
    x = _padded(x, [(0, axis.overhang) for axis in axes], fill if overhang is None else overhang)
    spatial: Any = tuple(range(2, x.ndim))
    view = sliding_window_view(x, [axis.extent for axis in axes], spatial)
    starts = [slice(0, axis.output * axis.stride, axis.stride) for axis in axes]
    taps = [slice(None, None, axis.dilation) for axis in axes]
    return view[(slice(None), slice(None), *starts, *taps)]


def _padded(x: Array, pads: list[tuple[int, int]], fill: Any) -> Array:
    # np.pad takes ten times as long on small arrays.
    if not any(map(any, pads)):
        return x
    sides = list(zip(x.shape[2:], pads, strict=True))
    result = np.full((*x.shape[:2], *(n + sum(pad) for n, pad in sides)), fill, x.dtype)
    inside = [slice(pad[0], pad[0] + n) for n, pad in sides]
    result[(slice(None), slice(None), *inside)] = x
    return result


def draw_image(b: Builder, domain: Domain = ANY) -> Tensor:
    """An operand with one to three spatial axes, which is what runtimes implement."""
    return b.operand(min_rank=3, max_rank=5, nonempty=True, domain=domain)


def draw_windows(b: Builder, shape: Shape) -> tuple[Shape, dict[str, Any]]:
    """A kernel shape, and the attributes that place it, avoiding what `geometry` finds open."""
    padding = b.choice(PADDINGS)
    explicit, same = padding == "NOTSET", padding in SAME
    # Padding can double each axis.
    padded = explicit and b.chance(0.7) and prod(shape) <= MAX_ELEMENTS // 2
    strided = b.chance(0.6)
    # Runtimes refuse or miscompute SAME with dilation; were it common, it would hide other faults.
    dilated = b.has("dilations") and b.chance(0.05 if same else 0.35)
    ceil = explicit and b.has("ceil_mode") and b.chance(0.4)
    kernels: list[int] = []
    strides, dilations, befores, afters = [], [], [], []
    for length in shape[2:]:
        kernel = b.integer(1, min(length + 1 if padded or same else length, b.settings.max_length))
        kernel = min(kernel, MAX_TAPS // prod(kernels))
        # ONNX Runtime refuses to pool with as much padding as kernel.
        before = b.integer(max(kernel - length, 0), kernel - 1) if padded else 0
        after = b.integer(0, kernel - 1) if padded else 0
        total = before + length + after
        dilation = b.integer(1, 3) if dilated else 1
        if not same and kernel > 1:
            dilation = min(dilation, (total - 1) // (kernel - 1))
        extent = (kernel - 1) * dilation + 1
        stride = b.integer(1, 3) if strided else 1
        if same and _same_padding(length, extent, stride) < 0:
            stride = 1
        if ceil and -((extent - total) // stride) * stride >= before + length:
            ceil = b.opset >= _DROPS_LATE_WINDOWS and not b.has("p")
        kernels.append(kernel)
        strides.append(stride)
        dilations.append(dilation)
        befores.append(before)
        afters.append(after)
    attrs: dict[str, Any] = {}
    if not explicit or b.chance(0.2):
        attrs["auto_pad"] = padding
    if padded:
        attrs["pads"] = (*befores, *afters)
    if strided:
        attrs["strides"] = tuple(strides)
    if dilated:
        attrs["dilations"] = tuple(dilations)
    if ceil:
        attrs["ceil_mode"] = 1
    return tuple(kernels), attrs
