"""PyTorch's derivatives."""

from collections.abc import Sequence
from functools import partial

import torch
from torch.utils.checkpoint import checkpoint

from diffbench.tools.autodiff.arrays import Array, Autodiff, Function, Mode


class PyTorchArrays(Autodiff):
    def __init__(self, device: str) -> None:
        super().__init__(torch, device, gammaln=torch.lgamma)

    def constant(self, x: Array) -> Array:
        return x.detach()

    def recomputed(self, function: Function) -> Function:
        return partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)

    def gradient(self, function: Function, *xs: Array) -> Sequence[Array]:
        leaves = [x.detach().requires_grad_() for x in xs]
        return tuple(torch.autograd.grad(function(*leaves), leaves))

    def gradients(self, function: Function, x: Array) -> Sequence[Array]:
        leaf = x.detach().requires_grad_()
        return [torch.autograd.grad(y, leaf, retain_graph=True)[0] for y in function(leaf)]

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
