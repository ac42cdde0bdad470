"""Convolution and pooling."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from diffbench.tools.lowering.node import Ints, Node, Value, lowers, require, torch_pads

Pairs = tuple[tuple[int, int], ...]

_SAME = ("SAME_UPPER", "SAME_LOWER")


class _Windows(NamedTuple):
    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Pairs
    auto_pad: str
    # How far `ceil_mode` takes the last window beyond the pads, or `output_padding`.
    extras: Ints = ()

    @property
    def extents(self) -> Ints:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def befores(self) -> Ints:
        return tuple(before for before, _ in self.pads)

    @property
    def whole_pads(self) -> Pairs:
        return tuple((b, a + e) for (b, a), e in zip(self.pads, self.extras, strict=True))

    @property
    def is_symmetric(self) -> bool:
        return all(before == after >= 0 for before, after in self.pads)

    @property
    def suits_torch_pool(self) -> bool:
        halves = zip(self.befores, self.kernel, strict=True)
        return self.is_symmetric and all(2 * pad <= length for pad, length in halves)

    def split(self, total: int) -> tuple[int, int]:
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return before, total - before


def _read(n: Node, x: Value, kernel: Ints) -> _Windows:
    count = x.rank - 2
    require(count >= 1 and prod(x.shape), "of an empty tensor, or one with no spatial axis")
    require(n.is_jax or count <= 3, "over more than three axes")
    require(n.get("kernel_shape", kernel) == kernel, "with a kernel_shape unlike its weights")
    auto_pad = n.choice("auto_pad", ("NOTSET", "VALID", *_SAME))
    pads = n.get("pads") or (0,) * 2 * count
    require(auto_pad == "NOTSET" or not any(pads), "with both auto_pad and pads")
    strides, dilations = (n.get(name) or (1,) * count for name in ("strides", "dilations"))
    require(min(*kernel, *strides, *dilations) > 0 <= min(pads), "with a size out of range")
    pairs = tuple(zip(pads[:count], pads[count:], strict=True))
    return _Windows(kernel, strides, dilations, pairs, auto_pad)


def _slide(n: Node, x: Value, kernel: Ints, channels: int) -> _Windows:
    """Settles the padding, and the output's shape."""
    w, ceil = _read(n, x, kernel), n.get("ceil_mode")
    pads, extras, lengths = [], [], []
    for length, extent, stride, pair in zip(x.shape[2:], w.extents, w.strides, w.pads, strict=True):
        if w.auto_pad in _SAME:
            pair = w.split(max(0, (length - 1) // stride * stride + extent - length))
        room = length + sum(pair) - extent
        require(room >= 0, "with a window larger than its input")
        steps = -(-room // stride) if ceil else room // stride
        if ceil and steps * stride >= pair[0] + length:
            # A window that would start in the padding at the end is dropped.
            require(steps * stride > room, "with ceil_mode and a window that holds only padding")
            steps -= 1
        pads.append(pair)
        extras.append(max(0, steps * stride - room))
        lengths.append(steps + 1)
    n.shapes = [(x.shape[0], channels, *lengths)]
    return w._replace(pads=tuple(pads), extras=tuple(extras))


def _padded(x: object, pads: Pairs, fill: str = "") -> str:
    value = f", value={fill}" if fill else ""
    return f"F.pad({x}, {torch_pads(pads)}{value})" if any(map(any, pads)) else str(x)


def _biased(n: Node, code: str, bias: Value | None, rank: int) -> str:
    return f"{code} + {n.reshape(bias, [-1] + [1] * (rank - 2))}" if bias else code


def _check_filters(weights: Value, bias: Value | None, filters: int, fits: bool) -> None:
    require(prod(weights.shape), "with no weights")
    require(fits and (bias is None or bias.shape == (filters,)), "whose channels do not match")


@lowers("Conv")
def _conv(n: Node, x: Value, weights: Value, bias: Value | None = None) -> str:
    (filters, depth), groups = weights.shape[:2], n["group"]
    _check_filters(weights, bias, filters, depth * groups == x.shape[1] and not filters % groups)
    w = _slide(n, x, weights.shape[2:], filters)
    if n.is_jax:
        options = f"rhs_dilation={w.dilations}, feature_group_count={groups}"
        code = f"lax.conv_general_dilated({x}, {weights}, {w.strides}, {w.pads}, {options})"
        return _biased(n, code, bias, x.rank)
    image, padding = (x, w.befores) if w.is_symmetric else (_padded(x, w.pads), 0)
    options = f"stride={w.strides}, padding={padding}, dilation={w.dilations}, groups={groups}"
    return f"F.conv{x.rank - 2}d({image}, {weights}, {bias}, {options})"


def _spread(n: Node, x: Value, kernel: Ints, channels: int) -> _Windows:
    """For a transposed convolution, whose pads are cut from the output."""
    w, wanted = _read(n, x, kernel), n.get("output_shape")
    extras = n.get("output_padding") or (0,) * len(kernel)
    require(not wanted or len(wanted) == len(kernel), "with an output_shape of this length")
    pads, lengths = [], []
    for i, length in enumerate(x.shape[2:]):
        require(0 <= extras[i] < max(w.strides[i], w.dilations[i]), "with this output_padding")
        full, pair = w.strides[i] * (length - 1) + w.extents[i] + extras[i], w.pads[i]
        if wanted or w.auto_pad in _SAME:
            total = full - (wanted[i] if wanted else length * w.strides[i])
            pair = w.split(total) if total >= 0 else (0, total)
        require(full > sum(pair), "with no output")
        pads.append(pair)
        lengths.append(full - sum(pair))
    n.shapes = [(x.shape[0], channels, *lengths)]
    return w._replace(pads=tuple(pads), extras=extras)


@lowers("ConvTranspose")
def _conv_transpose(n: Node, x: Value, weights: Value, bias: Value | None = None) -> str:
    (channels, width), kernel, groups = weights.shape[:2], weights.shape[2:], n["group"]
    _check_filters(weights, bias, width * groups, channels == x.shape[1] and not channels % groups)
    w = _spread(n, x, kernel, width * groups)
    if n.is_jax:
        # `lax.conv_transpose` is this call, without groups.
        grouped = n.reshape(weights, [groups, channels // groups, width, *kernel])
        swapped = n.reshape(f"{grouped}.swapaxes(1, 2)", [groups * width, -1, *kernel])
        flipped = n.let(n.flip(swapped, *range(2, x.rank)))
        sides = zip(w.extents, w.pads, w.extras, strict=True)
        pads = tuple((e - 1 - before, e - 1 - after + extra) for e, (before, after), extra in sides)
        options = f"{pads}, {w.strides}, {w.dilations}, feature_group_count={groups}"
        code = f"lax.conv_general_dilated({x}, {flipped}, {(1,) * len(kernel)}, {options})"
        return _biased(n, code, bias, x.rank)
    function = f"F.conv_transpose{len(kernel)}d"
    options = f"stride={w.strides}, output_padding={w.extras}, dilation={w.dilations}"
    options += f", groups={groups}"
    if w.is_symmetric:
        return f"{function}({x}, {weights}, {bias}, padding={w.befores}, {options})"
    crops = tuple((-before, -after) for before, after in w.pads)
    return _biased(n, _padded(f"{function}({x}, {weights}, {options})", crops), bias, x.rank)


def _reduce_window(x: object, start: str, function: str, w: _Windows) -> str:
    sizes = f"{(1, 1, *w.kernel)}, {(1, 1, *w.strides)}, {((0, 0), (0, 0), *w.whole_pads)}"
    dilation = f", window_dilation={(1, 1, *w.dilations)}" if max(w.dilations) > 1 else ""
    return f"lax.reduce_window({x}, {start}, {function}, {sizes}{dilation})"


def _pooling(n: Node, x: Value) -> _Windows:
    require(x.is_float, "of integers")
    w = _slide(n, x, n["kernel_shape"], x.shape[1])
    require(n.is_jax or n.op == "MaxPool" or max(w.dilations) == 1, "with dilations")
    return w


@lowers("MaxPool")
def _max_pool(n: Node, x: Value) -> str:
    n.ignore("storage_order")
    w = _pooling(n, x)
    if n.is_jax:
        return _reduce_window(x, "-inf", "lax.max", w)
    function, options = f"F.max_pool{x.rank - 2}d", f"{w.kernel}, {w.strides}"
    if w.suits_torch_pool:
        ceil = bool(n.get("ceil_mode"))
        return f"{function}({x}, {options}, {w.befores}, {w.dilations}, ceil_mode={ceil})"
    return f"{function}({_padded(x, w.whole_pads, '-inf')}, {options}, 0, {w.dilations})"


@lowers("AveragePool")
def _average_pool(n: Node, x: Value) -> str:
    w, counts_pads = _pooling(n, x), bool(n.get("count_include_pad"))
    # ONNX's cases count what ceil_mode adds as padding, and its text does not say.
    require(not (counts_pads and any(w.extras)), "that counts pads, past them by ceil_mode")
    function, options = f"F.avg_pool{x.rank - 2}d", f"{w.kernel}, {w.strides}"
    # `avg_pool3d` wants the kernel to fit before padding.
    fits = x.rank < 5 or all(k <= d for k, d in zip(w.kernel, x.shape[2:], strict=True))
    if not n.is_jax and w.suits_torch_pool and fits:
        modes = f"ceil_mode={bool(n.get('ceil_mode'))}, count_include_pad={counts_pads}"
        return f"{function}({x}, {options}, {w.befores}, {modes})"

    def pooled(code: object, w: _Windows) -> str:
        if n.is_jax:
            return _reduce_window(code, "0.0", "lax.add", w)
        return f"{function}({_padded(code, w.whole_pads)}, {options})"

    counted, lengths = w, x.shape[2:]
    if counts_pads:
        counted = w._replace(pads=((0, 0),) * len(lengths))
        lengths = tuple(d + sum(pair) for d, pair in zip(lengths, w.pads, strict=True))
    if not any(map(any, counted.whole_pads)):
        return f"{pooled(x, w)} / {prod(w.kernel)}" if n.is_jax else pooled(x, w)
    ones = n.pick(f"jnp.ones({(1, 1, *lengths)}, {x}.dtype)", f"{x}.new_ones({(1, 1, *lengths)})")
    return f"{n.let(pooled(x, w))} / {n.let(pooled(ones, counted))}"


@lowers("LpPool")
def _lp_pool(n: Node, x: Value) -> str:
    w, p = _pooling(n, x), n["p"]
    require(p > 0, "with this p")
    if n.is_jax:
        return f"{_reduce_window(f'jnp.abs({x}) ** {p}', '0.0', 'lax.add', w)} ** {1 / p}"
    # PyTorch takes no absolute value of its own.
    image = _padded(f"{x}.abs()", w.whole_pads)
    kernel, strides = (w.kernel, w.strides) if x.rank > 3 else (w.kernel[0], w.strides[0])
    return f"F.lp_pool{x.rank - 2}d({image}, {p}, {kernel}, {strides})"


@lowers("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(n: Node, x: Value) -> str:
    require(x.rank > 2 and prod(x.shape), "of an empty tensor, or one with no spatial axis")
    axes = n.axis(tuple(range(2, x.rank)), keep=True)
    if n.op == "GlobalLpPool":
        require(n["p"] > 0, "with this p")
        return f"{n.xp}.linalg.vector_norm({x}, ord={n['p']}, {axes})"
    is_max = n.op == "GlobalMaxPool"
    if n.is_jax or x.rank > 5:
        return f"{n.xp}.{'amax' if is_max else 'mean'}({x}, {axes})"
    return f"F.adaptive_{'max' if is_max else 'avg'}_pool{x.rank - 2}d({x}, 1)"
