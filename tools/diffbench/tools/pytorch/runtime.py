"""Runs kernels with eager PyTorch."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from diffbench.sdk.errors import BadInput
from diffbench.tools.autodiff.arrays import Array, Function
from diffbench.tools.autodiff.kernels import AUTOMATIC_DERIVATIVES
from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.pytorch.arrays import PyTorchArrays


class PyTorchRuntime(Runtime):
    version = str(torch.__version__)
    derivatives = AUTOMATIC_DERIVATIVES
    xp: PyTorchArrays

    def __init__(self, device: str) -> None:
        self._cuda = device == "cuda"
        if self._cuda and not torch.cuda.is_available():
            raise BadInput(f"pytorch {self.version} finds no CUDA device")
        torch.set_default_dtype(torch.float64)
        self.xp = PyTorchArrays(device)
        with self.using(1), warnings.catch_warnings():
            # Forward mode loads its rules with a function that PyTorch has deprecated.
            warnings.simplefilter("ignore", FutureWarning)
            self._load_lazy_parts()

    def _load_lazy_parts(self) -> None:
        """They take seconds, and would make a quick first call pass for a slow kernel."""

        def function(x: Array) -> Array:
            return (x[:, None] @ x[None]).sum()

        x = self.xp.ones(2)
        self.xp.gradient_and_curvature(self.xp.recomputed(function), x, x)
        self.xp.value_and_gradient("f", function, x)
        self.xp.value_and_gradient("r", function, x)

    @contextmanager
    def using(self, threads: int) -> Iterator[None]:
        # OpenMP and MKL keep a count for each calling thread.
        torch.set_num_threads(threads)
        yield

    def put(self, array: NDArray[Any]) -> Array:
        return self._finished(self.xp.tensor(array))

    def get(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.numpy(force=True))

    def build(
        self, kernel: Function, arrays: Sequence[Array], sizes: Mapping[str, int]
    ) -> Function:
        run = super().build(kernel, arrays, sizes)
        return (lambda *data: self._finished(run(*data))) if self._cuda else run

    def _finished(self, result: Any) -> Any:
        if self._cuda:
            torch.cuda.synchronize()
        return result
