"""Draws that several operators share."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

from diffbench.graphs.builder import ANY_RANK, MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Draft
from diffbench.graphs.domains import ANY, Domain, leaf_values
from diffbench.graphs.dtypes import FLOATS, INT64, NATIVE
from diffbench.graphs.ir import DType, Shape, Tensor
from diffbench.graphs.rules.shapes import broadcast, try_broadcast, with_length

Draw = Callable[[Builder], Draft]

# Elements. Otherwise each operand of a Sum could multiply the size of all that follows.
_MOST_STRETCHED = 32


def unary(domain: Domain = ANY, **ranges: tuple[float, float]) -> Draw:
    """One operand of any shape. Each keyword is an optional float attribute and its range."""

    def draw(b: Builder) -> Draft:
        x = b.operand(domain=domain)
        if not ranges:
            return Draft((x,))
        return Draft((x,), b.optional(**{name: b.real(*ends) for name, ends in ranges.items()}))

    return draw


def binary(b: Builder) -> Draft:
    x = b.operand()
    y = broadcasting_with(b, x.dtype, x.shape)
    return Draft((x, y) if b.chance() else (y, x))


def variadic(b: Builder) -> Draft:
    first = b.operand()
    inputs, shape = [first], first.shape
    for _ in range(b.arity() - 1):
        inputs.append(broadcasting_with(b, first.dtype, shape))
        shape = broadcast(shape, inputs[-1].shape)
    return Draft(inputs)


def broadcasting_with(b: Builder, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
    """An operand that broadcasts with `shape`, in either direction."""
    if _must_broadcast(b, dtype, shape):
        return b.variable(dtype, _stretching_shape(b, shape), domain)

    def fits(other: Shape) -> bool:
        if other == shape:
            return True
        result = try_broadcast(shape, other)
        return result is not None and prod(result) <= MAX_ELEMENTS

    return b.operand(dtype=dtype, where=fits, new=lambda: partner_shape(b, shape), domain=domain)


def broadcasting_to(b: Builder, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
    """An operand that broadcasts to `shape` and leaves it as it is."""
    if _must_broadcast(b, dtype, shape):
        return b.variable(dtype, _stretched_shape(b, shape), domain)
    return b.operand(
        dtype=dtype,
        max_rank=len(shape),
        where=lambda other: try_broadcast(shape, other) == shape,
        new=lambda: narrowed_shape(b, shape),
        domain=domain,
    )


def _must_broadcast(b: Builder, dtype: DType, shape: Shape) -> bool:
    """A rate of 0 draws no number, and so leaves a seed's models as they are."""
    rate = b.settings.broadcast_rate
    return rate > 0 and dtype in FLOATS and prod(shape) > 1 and b.chance(rate)


def _stretched_shape(b: Builder, shape: Shape) -> Shape:
    """One that broadcasts to `shape` with fewer elements. `shape` must have at least two."""
    while prod(narrow := narrowed_shape(b, shape)) == prod(shape):
        pass
    return narrow


def _stretching_shape(b: Builder, shape: Shape) -> Shape:
    """One that is stretched to meet `shape`, or stretches it, or both."""
    padded = (1, *shape) if len(shape) < b.settings.max_rank else shape
    ones = [axis for axis, length in enumerate(padded) if length == 1]
    if not ones or prod(shape) > _MOST_STRETCHED or b.chance():
        return _stretched_shape(b, shape)
    other = shape if b.chance() else _stretched_shape(b, shape)
    return with_length((1,) * (len(padded) - len(other)) + other, b.choice(ones), b.length(2))


def narrowed_shape(b: Builder, shape: Shape) -> Shape:
    """`shape` itself, or with leading axes dropped and some lengths set to 1."""
    if b.chance(0.4):
        return shape
    kept = shape[len(shape) - b.rank(0, len(shape)) :]
    return tuple([1 if b.chance(0.3) else length for length in kept])


def partner_shape(b: Builder, shape: Shape) -> Shape:
    """A shape that broadcasts with `shape`, and may stretch its axes of length 1."""
    narrow = narrowed_shape(b, shape)
    aligned = shape[len(shape) - len(narrow) :]
    wide = tuple([b.length() if n == 1 else m for m, n in zip(narrow, aligned, strict=True)])
    return wide if prod(broadcast(shape, wide)) <= MAX_ELEMENTS else narrow


def bulk(shape: Iterable[int]) -> int:
    """The size that a tensor would have if its empty axes were reduced, padded or indexed."""
    return prod([length or 1 for length in shape])


def room(shape: Iterable[int]) -> int:
    """How many copies of such a tensor a result may hold."""
    return max(MAX_ELEMENTS // bulk(shape), 1)


def fitted(lengths: Iterable[int], budget: int = MAX_ELEMENTS) -> Shape:
    """The lengths, with the longest halved until their bulk is within the budget."""
    shape = list(lengths)
    while bulk(shape) > budget:
        shape[shape.index(max(shape))] //= 2
    return tuple(shape)


def bounded_operand(
    b: Builder,
    min_rank: int = 0,
    max_rank: int = ANY_RANK,
    nonempty: bool = False,
    domain: Domain = ANY,
    dtype: DType | None = None,
) -> Tensor:
    """A first operand for an operator that can turn an empty tensor into a full one."""
    return b.operand(
        dtype=dtype,
        min_rank=min_rank,
        max_rank=max_rank,
        nonempty=nonempty,
        where=lambda shape: 0 not in shape or bulk(shape) <= MAX_ELEMENTS,
        new=lambda: fitted(b.shape(min_rank, max_rank, int(nonempty))),
        domain=domain,
    )


def some_axes(b: Builder, rank: int) -> list[int]:
    """In any order, and mostly few, so that what follows has something left to work on."""
    return b.sample(range(rank), 1 if b.chance() else b.integer(1, rank))


def spelled(b: Builder, axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple([b.spell_axis(axis, rank) for axis in axes])


def axis_attribute(b: Builder, axis: int, rank: int) -> dict[str, Any]:
    """The attribute `axis`, often left out where the default means the same."""
    if b.schema.defaults.get("axis") in (axis, axis - rank) and b.chance():
        return {}
    return {"axis": b.spell_axis(axis, rank)}


def listed(b: Builder, x: Tensor, name: str, values: Sequence[int], **attrs: Any) -> Draft:
    """A node whose list `name` is an attribute in older opsets, and the second input in newer."""
    if b.has(name):
        return Draft((x,), {name: tuple(values), **attrs})
    return Draft((x, b.constant(values)), attrs)


def output_dtype(b: Builder) -> DType:
    """For an operator whose inputs do not fix the dtype of its output."""
    allowed = [dtype for dtype in NATIVE if dtype in b.schema.outputs[0].dtypes]
    return b.choice([dtype for dtype in allowed if dtype.name in b.settings.dtypes] or allowed)


def index_domain(b: Builder, length: int) -> Domain:
    """Valid indices into an axis. Some tools take another path when none is negative."""
    return Domain(-length if b.chance() else 0, length - 1, required=True)


def coarse_constant(b: Builder, dtype: DType, shape: Shape) -> Tensor:
    """An operand with few different values, so with zeros and ties even if it is a float."""
    levels = Domain(-2 if dtype.kind in "if" and b.chance() else 0, b.integer(1, 2))
    return b.constant(leaf_values(INT64, shape, levels, b.random()), dtype)
