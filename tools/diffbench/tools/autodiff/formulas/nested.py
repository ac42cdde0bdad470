"""particle and saddle: gradient descent on functions that themselves take gradients."""

import math
from typing import NamedTuple

from diffbench.tools.autodiff.arrays import Array, Autodiff, Function, Mode

_FIRST_RATE = 1e-5
_TOLERANCE = 1e-5
_STREAK_TO_DOUBLE = 10
_TIME_STEP = 0.1
# Reverse mode in JAX needs a bound on each loop, and some inputs would never end one. The standard
# inputs need under 300 steps in each.
MAX_STEPS = 1000


class _Descent(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    rate: float
    streak: int


def descend(xp: Autodiff, mode: Mode, function: Function, start: Array) -> Array:
    """Where the descent stops, or NaN if it meets one or does not stop."""

    def going(now: _Descent) -> Array:
        norm = xp.linalg.norm(xp.constant(now.gradient))
        return (norm > _TOLERANCE) & (now.rate * norm > _TOLERANCE)

    def step(now: _Descent) -> _Descent:
        point = now.point - now.rate * now.gradient
        value, gradient = xp.value_and_gradient(mode, function, point)
        doubled, counted = (2 * now.rate, 0), (now.rate, now.streak + 1)
        pace = xp.choose(now.streak + 1 == _STREAK_TO_DOUBLE, doubled, counted)
        rejected = now._replace(rate=now.rate / 2, streak=0)
        return xp.choose(value < now.value, _Descent(point, value, gradient, *pace), rejected)

    first = _Descent(start, *xp.value_and_gradient(mode, function, start), _FIRST_RATE, 0)
    last = xp.iterate(going, step, first, MAX_STEPS)
    return xp.where(going(last) | xp.isnan(last.value), math.nan, last.point)


def particle(xp: Autodiff, w: Array, *, outer: Mode, inner: Mode) -> Array:
    def miss(control: Array) -> Array:
        height = 10 - control[0]
        charges = xp.asarray([[10.0, 0.0], [10.0, 0.0]]) + height * xp.asarray([[0.0, 1.0], [0, 0]])

        def potential(position: Array) -> Array:
            gaps = position - charges
            return ((gaps * gaps).sum(1) ** -0.5).sum()

        def flying(motion: tuple[Array, Array]) -> Array:
            position, velocity = map(xp.constant, motion)
            return position[1] + _TIME_STEP * velocity[1] > 0

        def fly(motion: tuple[Array, Array]) -> tuple[Array, Array]:
            position, velocity = motion
            _, gradient = xp.value_and_gradient(inner, potential, position)
            return position + _TIME_STEP * velocity, velocity - _TIME_STEP * gradient

        launch = xp.asarray([0.0, 8.0]), xp.asarray([0.75, 0.0])
        (x, y), (vx, vy) = last = xp.iterate(flying, fly, launch, MAX_STEPS)
        return xp.where(flying(last), math.nan, (x - vx * y / vy) ** 2)

    return descend(xp, outer, miss, w.reshape(1))[0]


def saddle(xp: Autodiff, start: Array, *, outer: Mode, inner: Mode) -> Array:
    def payoff(x: Array, y: Array) -> Array:
        return (x * x).sum() - (y * y).sum()

    def best_reply(mode: Mode, x: Array) -> Array:
        return descend(xp, mode, lambda y: -payoff(x, y), start)

    x = descend(xp, outer, lambda x: payoff(x, best_reply(inner, x)), start)
    return xp.concatenate([x, best_reply(outer, x)])
