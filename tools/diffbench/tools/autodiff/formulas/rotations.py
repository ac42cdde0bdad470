"""Axis-angle rotations. A vector is three components, each a number or an array of them."""

from collections.abc import Sequence

from diffbench.tools.autodiff.arrays import Array, Arrays

Vector = Sequence[Array]


def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def coefficients(xp: Arrays, r: Vector) -> tuple[Array, Array]:
    """Those of Rodrigues' formula. At zero, they leave its first-order term."""
    squared = r[0] * r[0] + r[1] * r[1] + r[2] * r[2]
    turns = squared > 0
    # The branch that is not taken must be finite too, or its derivative would spread NaN.
    squared = xp.where(turns, squared, 1.0)
    angle = xp.sqrt(squared)
    first, second = xp.sin(angle) / angle, (1 - xp.cos(angle)) / squared
    return xp.where(turns, first, 1.0), xp.where(turns, second, 0.0)


def turn(r: Vector, first: Array, second: Array, v: Vector) -> Vector:
    """v + first (r x v) + second (r x (r x v))."""
    once = cross(r, v)
    twice = cross(r, once)
    return [v[i] + first * once[i] + second * twice[i] for i in range(3)]


def rotate(xp: Arrays, r: Vector, v: Vector) -> Vector:
    return turn(r, *coefficients(xp, r), v)
