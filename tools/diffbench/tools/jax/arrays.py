"""JAX's control flow and derivatives."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from diffbench.tools.autodiff.arrays import Array, Autodiff, Function, Mode, State


def _argmin(x: Array, axis: int) -> Array:
    """XLA vectorizes these two minima, but not its own argmin."""
    places = lax.broadcasted_iota(x.dtype, x.shape, axis)
    beaten = x > x.min(axis, keepdims=True)
    return jnp.where(beaten, x.shape[axis], places).min(axis).astype(int)


class JaxArrays(Autodiff):
    def __init__(self, device: str) -> None:
        super().__init__(jnp, device, sigmoid=lax.logistic, gammaln=lax.lgamma, argmin=_argmin)

    def constant(self, x: Array) -> Array:
        return lax.stop_gradient(x)

    def recomputed(self, function: Function) -> Function:
        return jax.checkpoint(function, prevent_cse=False)

    def choose(self, condition: Array, if_true: State, if_false: State) -> State:
        chosen: State = jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
        return chosen

    def iterate(
        self,
        going: Callable[[State], Array],
        step: Callable[[State], State],
        state: State,
        limit: int,
    ) -> State:
        # Reverse mode cannot cross a `while_loop`, so the steps after the last are skipped instead.
        def guarded(now: State, _: None) -> tuple[State, None]:
            return lax.cond(going(now), step, lambda same: same, now), None

        return lax.scan(guarded, state, length=limit)[0]

    def repeat(self, step: Callable[[State], State], state: State, count: int) -> State:
        return lax.scan(lambda now, _: (step(now), None), state, length=count)[0]

    def scan(self, step: Function, state: State, rows: Array) -> tuple[State, Array]:
        return lax.scan(step, state, rows)

    def blocks(self, function: Function, arrays: Sequence[Array], size: int) -> list[Array]:
        rows = len(arrays[0])
        count = math.ceil(rows / (size * self.block_scale))
        if count == 1:
            return [function(*arrays)]
        # A shorter last block would be compiled apart, so a few rows are computed twice instead.
        size = math.ceil(rows / count)
        even = [jnp.resize(array, (count, size, *array.shape[1:])) for array in arrays]
        pieces = lax.map(lambda block: function(*block), even)
        return [lax.collapse(pieces, 0, 2)[: rows * pieces.shape[1] // size]]

    def gradient(self, function: Function, *xs: Array) -> Sequence[Array]:
        return tuple(jax.grad(function, range(len(xs)))(*xs))

    def gradients(self, function: Function, xs: Sequence[Array]) -> Sequence[Sequence[Array]]:
        return tuple(jax.jacrev(function)(xs))

    def gradient_and_curvature(self, function: Function, x: Array, v: Array) -> tuple[Array, Array]:
        gradient, curvature = jax.jvp(jax.grad(function), (x,), (v,))
        return gradient, curvature

    def jacobian(self, function: Function, x: Array) -> Array:
        return jax.jacfwd(function)(x)

    def value_and_gradient(self, mode: Mode, function: Function, x: Array) -> tuple[Array, Array]:
        differentiate = jax.jacfwd if mode == "f" else jax.grad
        gradient, value = differentiate(lambda at: (function(at),) * 2, has_aux=True)(x)
        return value, gradient
