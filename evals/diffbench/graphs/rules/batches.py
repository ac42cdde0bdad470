"""Draws for operators on batches of examples, where only the batch may be empty."""

from math import prod

from diffbench.graphs.builder import ANY_RANK, MAX_ELEMENTS, Builder
from diffbench.graphs.ir import Shape, Tensor


def draw_batch(b: Builder, min_rank: int, max_rank: int = ANY_RANK) -> Tensor:
    def new() -> Shape:
        shape = b.shape(min_rank, max_rank, least=1)
        return shape if b.length() else (0, *shape[1:])

    return b.operand(
        min_rank=min_rank, max_rank=max_rank, where=lambda shape: 0 not in shape[1:], new=new
    )


def draw_divisor(b: Builder, number: int) -> int:
    """Such as a number of groups, given the channels."""
    candidates = range(1, min(number, b.settings.max_length) + 1)
    return b.choice([n for n in candidates if number % n == 0])


def affordable(length: int, *others: int) -> int:
    """`length`, cut so that a tensor with it and the other lengths is not too large."""
    return min(length, max(MAX_ELEMENTS // max(prod(others), 1), 1))
