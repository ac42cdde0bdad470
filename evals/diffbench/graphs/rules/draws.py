"""Draws that several operators share."""

from collections.abc import Callable
from math import prod

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Draft
from diffbench.graphs.domains import ANY, Domain
from diffbench.graphs.ir import DType, Shape, Tensor
from diffbench.graphs.rules.shapes import broadcast, try_broadcast

Draw = Callable[[Builder], Draft]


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
    for _ in range(b.integer(1, b.settings.max_inputs) - 1):
        inputs.append(broadcasting_with(b, first.dtype, shape))
        shape = broadcast(shape, inputs[-1].shape)
    return Draft(inputs)


def broadcasting_with(b: Builder, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
    """An operand that broadcasts with `shape`, in either direction."""

    def fits(other: Shape) -> bool:
        if other == shape:
            return True
        result = try_broadcast(shape, other)
        return result is not None and prod(result) <= MAX_ELEMENTS

    return b.operand(dtype=dtype, where=fits, new=lambda: partner_shape(b, shape), domain=domain)


def broadcasting_to(b: Builder, dtype: DType, shape: Shape, domain: Domain = ANY) -> Tensor:
    """An operand that broadcasts to `shape` and leaves it as it is."""
    return b.operand(
        dtype=dtype,
        max_rank=len(shape),
        where=lambda other: try_broadcast(shape, other) == shape,
        new=lambda: narrowed_shape(b, shape),
        domain=domain,
    )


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
