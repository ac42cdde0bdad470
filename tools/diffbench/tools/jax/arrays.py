"""JAX's control flow and derivatives."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from diffbench.tools.autodiff.arrays import Array, Autodiff, Function, Mode, State


class JaxArrays(Autodiff):
    def __init__(self, device: str) -> None:
        super().__init__(jnp, device, sigmoid=lax.logistic, gammaln=lax.lgamma)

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
        return self.repeat(lambda now: lax.cond(going(now), step, lambda s: s, now), state, limit)

    def repeat(self, step: Callable[[State], State], state: State, count: int) -> State:
        return lax.scan(lambda now, _: (step(now), None), state, length=count)[0]

    def scan(self, step: Function, state: State, rows: Array) -> tuple[State, Array]:
        return lax.scan(step, state, rows)

    def blocks(self, function: Function, arrays: Sequence[Array], size: int) -> list[Array]:
        size *= self.block_scale
        count, rest = divmod(len(arrays[0]), size)
        if count < 2:
            return [function(*arrays)]
        whole = [array[: count * size].reshape(count, size, *array.shape[1:]) for array in arrays]
        pieces = [lax.collapse(lax.map(lambda block: function(*block), whole), 0, 2)]
        return [*pieces, function(*(array[-rest:] for array in arrays))] if rest else pieces

    def gradient(self, function: Function, *xs: Array) -> Sequence[Array]:
        return tuple(jax.grad(function, range(len(xs)))(*xs))

    def gradients(self, function: Function, x: Array) -> Sequence[Array]:
        return tuple(jax.jacrev(function)(x))

    def gradient_and_curvature(self, function: Function, x: Array, v: Array) -> tuple[Array, Array]:
        gradient, curvature = jax.jvp(jax.grad(function), (x,), (v,))
        return gradient, curvature

    def jacobian(self, function: Function, x: Array) -> Array:
        return jax.jacfwd(function)(x)

    def value_and_gradient(self, mode: Mode, function: Function, x: Array) -> tuple[Array, Array]:
        differentiate = jax.jacfwd if mode == "f" else jax.grad
        gradient, value = differentiate(lambda at: (function(at),) * 2, has_aux=True)(x)
        return value, gradient
