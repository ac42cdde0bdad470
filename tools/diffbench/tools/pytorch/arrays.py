"""PyTorch's derivatives."""

from collections.abc import Sequence
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint

from diffbench.tools.autodiff.arrays import Array, Autodiff, Function, Mode

# Those that make an array from nothing, and so must be told the device.
_FACTORIES = ("arange", "asarray", "eye", "ones", "tensor", "zeros")


def _argmin(x: Array, axis: int) -> Array:
    """Several times as fast as `torch.argmin` over a leading axis."""
    return x.min(axis).indices


class PyTorchArrays(Autodiff):
    def __init__(self, device: str) -> None:
        placed = {name: partial(getattr(torch, name), device=device) for name in _FACTORIES}
        super().__init__(torch, device, gammaln=torch.lgamma, argmin=_argmin, **placed)
        self._seed = self.ones(())

    def cut(self, array: Array, size: int) -> Sequence[Array]:
        # The adjoint of each separate slice would be as large as the whole array.
        return list(array.split(size))

    def constant(self, x: Array) -> Array:
        return x.detach() if x.requires_grad else x

    def recomputed(self, function: Function) -> Function:
        def run(*xs: Array) -> Array:
            if any(x.requires_grad for x in xs):
                return checkpoint(function, *xs, use_reentrant=False, preserve_rng_state=False)
            return function(*xs)

        return run

    def gradient(self, function: Function, *xs: Array) -> Sequence[Array]:
        leaves = [x.detach().requires_grad_() for x in xs]
        torch.autograd.backward((function(*leaves),), (self._seed,))
        return [leaf.grad for leaf in leaves]

    def gradients(self, function: Function, xs: Sequence[Array]) -> Sequence[Sequence[Array]]:
        leaves = [x.detach().requires_grad_() for x in xs]
        return [
            torch.autograd.grad(y, leaves, retain_graph=True, materialize_grads=True)
            for y in function(leaves)
        ]

    def gradient_and_curvature(self, function: Function, x: Array, v: Array) -> tuple[Array, Array]:
        leaf = x.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(function(leaf), leaf, create_graph=True)
        (curvature,) = torch.autograd.grad(gradient, leaf, v)
        return gradient.detach(), curvature

    def jacobian(self, function: Function, x: Array) -> Array:
        return torch.func.jacfwd(function)(x)

    def value_and_gradient(self, mode: Mode, function: Function, x: Array) -> tuple[Array, Array]:
        differentiate = torch.func.jacfwd if mode == "f" else torch.func.grad
        gradient, value = differentiate(lambda at: (function(at),) * 2, has_aux=True)(x)
        return value, gradient
