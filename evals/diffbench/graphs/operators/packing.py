"""Pack and Unpack: small codes, or groups of them, stored end to end in words."""

from typing import NamedTuple

import numpy as np

from diffbench.graphs.builder import Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.domains import Domain, leaf_values
from diffbench.graphs.dtypes import FROM_ONNX, TO_ONNX
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.ir import Array, Attrs, DType, Shape, Tensor
from diffbench.graphs.rules.draws import axis_attribute, fitted
from diffbench.graphs.rules.reach import along_axis
from diffbench.graphs.rules.shapes import checked_axis, known_scalar, with_length

_CODE: DType = np.dtype(np.uint8)
_WORDS: tuple[DType, ...] = (_CODE, np.dtype(np.uint32))


def _digits(numbers: Array, base: int, count: int) -> Array:
    """Each number along the last axis becomes `count` digits, the least significant first."""
    digits = numbers.astype(np.int64)[..., None] // base ** np.arange(count) % base
    return np.reshape(digits, (*numbers.shape[:-1], numbers.shape[-1] * count))


def _numbers(digits: Array, base: int, count: int) -> Array:
    """The reverse of `_digits`. Zeros complete the last number."""
    padded = np.pad(digits, [(0, 0)] * (digits.ndim - 1) + [(0, -digits.shape[-1] % count)])
    grouped = padded.reshape(*digits.shape[:-1], padded.shape[-1] // count, count)
    return np.asarray(grouped.astype(np.int64) @ base ** np.arange(count))


class _Format(NamedTuple):
    radix: int
    group: int
    word: DType

    @property
    def width(self) -> int:
        """The bits of one group."""
        return int(self.radix**self.group - 1).bit_length()

    def bits(self, count: int) -> int:
        return -(-count // self.group) * self.width

    def words(self, count: int) -> int:
        return -(-self.bits(count) // (8 * self.word.itemsize))

    def pack(self, codes: Array) -> Array:
        stream = _digits(_numbers(codes, self.radix, self.group), 2, self.width)
        return _numbers(stream, 2, 8 * self.word.itemsize)

    def unpack(self, words: Array, count: int) -> Array:
        stream = _digits(words, 2, 8 * self.word.itemsize)[..., : self.bits(count)]
        groups = _numbers(stream, 2, self.width)
        if (groups >= self.radix**self.group).any():
            raise Unspecified("a group is out of range")
        return _digits(groups, self.radix, self.group)[..., :count]


def _format(attrs: Attrs, word: DType) -> _Format:
    given = attrs.keys() & {"bits", "radix", "group_size"}
    require(given in ({"bits"}, {"radix", "group_size"}), "give bits, or radix and group_size")
    require(1 <= attrs.get("bits", 1) <= 8, "bits must be between 1 and 8")
    radix, group = attrs.get("radix", 2 ** attrs.get("bits", 1)), attrs.get("group_size", 1)
    require(2 <= radix <= 256 and 0 < group < 63 and radix**group < 2**63, "a group does not fit")
    return _Format(radix, group, word)


def _draw_format(b: Builder) -> dict[str, int]:
    if b.chance():
        return {"bits": b.integer(1, 8)}
    return {"radix": b.choice((2, 3, 3, 5, 6, 16, 255, 256)), "group_size": b.integer(1, 7)}


def _draw_pack(b: Builder) -> Draft:
    attrs = _draw_format(b)
    codes = Domain(0, _format(attrs, _CODE).radix - 1, required=True)
    x = b.operand(min_rank=1, domain=codes)
    attrs |= b.optional(output_type=TO_ONNX[b.choice(_WORDS)])
    return Draft((x,), attrs | axis_attribute(b, b.integer(0, x.rank - 1), x.rank))


def _word(call: Call, x: Tensor | Array) -> DType:
    require(call["output_type"] in map(TO_ONNX.get, _WORDS), "words must be uint8 or uint32")
    return FROM_ONNX[call["output_type"]]


def _packed_shape(call: Call, x: Tensor) -> Shape:
    axis = checked_axis(call["axis"], x.rank)
    return with_length(x.shape, axis, _format(call.attrs, _word(call, x)).words(x.shape[axis]))


def _pack(call: Call, x: Array) -> Array:
    layout = _format(call.attrs, _word(call, x))
    if x.size and int(x.max()) >= layout.radix:
        raise Unspecified("a code is out of range")
    return np.moveaxis(layout.pack(np.moveaxis(x, call["axis"], -1)), -1, call["axis"])


declare("Pack", draw=_draw_pack, shape=_packed_shape, dtype=_word, meaning=_pack, reach=along_axis)


def _draw_unpack(b: Builder) -> Draft:
    attrs, shape = _draw_format(b), fitted(b.shape(1))
    layout, axis = _format(attrs, b.dtype()), b.integer(0, len(shape) - 1)
    if layout.radix.bit_count() == 1:
        packed = with_length(shape, axis, layout.words(shape[axis]))
        x = b.shaped(layout.word, packed, Domain(0, np.iinfo(layout.word).max))
    else:
        # Not every pattern of bits is a valid group.
        codes = leaf_values(_CODE, shape, Domain(0, layout.radix - 1), b.random())
        x = b.constant(
            np.moveaxis(layout.pack(np.moveaxis(codes, axis, -1)), -1, axis), layout.word
        )
    return Draft((x, b.constant(shape[axis])), attrs | axis_attribute(b, axis, x.rank))


def _unpacked_shape(call: Call, x: Tensor, count: Tensor) -> Shape:
    axis, length = checked_axis(call["axis"], x.rank), known_scalar(count)
    fits = length >= 0 and _format(call.attrs, x.dtype).words(length) == x.shape[axis]
    require(fits, "the count does not match the number of words")
    return with_length(x.shape, axis, length)


def _unpack(call: Call, x: Array, count: Array) -> Array:
    codes = _format(call.attrs, x.dtype).unpack(np.moveaxis(x, call["axis"], -1), count.item())
    return np.moveaxis(codes, -1, call["axis"])


declare("Unpack", draw=_draw_unpack, shape=_unpacked_shape, meaning=_unpack, reach=along_axis)
