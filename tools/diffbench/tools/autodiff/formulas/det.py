"""The determinant by cofactor expansion, one level of the recursion at a time.

Every minor is computed wherever the recursion meets it, so the work is factorial. A stack of
matrices is [size,size,count], which makes each operation run along contiguous numbers.
"""

import numpy as np
from numpy.typing import NDArray

from diffbench.tools.autodiff.arrays import Array, Arrays

# The expansion of one minor of this size takes about a megabyte.
BLOCK_SIZE = 8


def other_columns(size: int) -> NDArray[np.int64]:
    """Entry [j,c] is the column that comes j-th once column c is struck out."""
    places = np.arange(size - 1)[:, None]
    return places + (places >= np.arange(size))


def minors(stack: Array) -> Array:
    """Those of the first row, by struck column and then by matrix."""
    size = len(stack)
    return stack[1:, other_columns(size)].reshape(size - 1, size - 1, -1)


def signs(xp: Arrays, size: int) -> Array:
    return (1 - 2 * (xp.arange(size) % 2))[:, None]


def _determinants(xp: Arrays, stack: Array) -> Array:
    size, _, count = stack.shape
    if size == 1:
        return stack[0, 0]
    if size == 2:
        a, b, c, d = stack.reshape(4, count)
        return a * d - b * c
    smaller = minors(stack)
    if size == BLOCK_SIZE + 1:
        block = xp.recomputed(lambda rows: _determinants(xp, xp.moveaxis(rows, 0, 2)))
        values = xp.concatenate(xp.blocks(block, [xp.moveaxis(smaller, 2, 0)], 1))
    else:
        values = _determinants(xp, smaller)
    return (signs(xp, size) * stack[0] * values.reshape(size, count)).sum(0)


def primal(xp: Arrays, flat: Array, *, ell: int) -> Array:
    return _determinants(xp, flat.reshape(ell, ell, 1))[0]
