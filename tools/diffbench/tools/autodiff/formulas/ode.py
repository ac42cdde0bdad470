"""Classic Runge-Kutta on y_0' = x_0, y_i' = x_i y_(i-1)."""

from diffbench.tools.autodiff.arrays import Array, Arrays

END_TIME = 2.0


def drivers(xp: Arrays, y: Array) -> Array:
    """What multiplies x in y'."""
    return xp.concatenate([xp.ones(1), y[:-1]])


def step(xp: Arrays, x: Array, y: Array, h: float) -> Array:
    k1 = x * drivers(xp, y)
    k2 = x * drivers(xp, y + h / 2 * k1)
    k3 = x * drivers(xp, y + h / 2 * k2)
    k4 = x * drivers(xp, y + h * k3)
    return y + h / 6 * (k1 + 2 * (k2 + k3) + k4)


def primal(xp: Arrays, x: Array, *, s: int) -> Array:
    # Taking a step again is cheaper than reading its four stages back from memory.
    advance = xp.recomputed(lambda x, y: step(xp, x, y, END_TIME / s))
    return xp.repeat(lambda y: advance(x, y), xp.zeros_like(x), s)
