"""Compiles and runs kernels with XLA."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
from jax.extend.backend import clear_backends
from numpy.typing import NDArray

from diffbench.sdk.errors import BadInput
from diffbench.tools.autodiff.arrays import Array, Function
from diffbench.tools.autodiff.kernels import AUTOMATIC_DERIVATIVES
from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.jax.arrays import JaxArrays


class JaxRuntime(Runtime):
    version = jax.__version__
    derivatives = AUTOMATIC_DERIVATIVES
    compiles = True

    def __init__(self, device: str) -> None:
        self.xp = JaxArrays(device)
        configure: Function = jax.config.update
        # Naming one platform makes its absence an error, where JAX would fall back to the CPU.
        configure("jax_platforms", device)
        configure("jax_enable_x64", True)
        # Handing each call to another thread costs more than a small kernel does.
        configure("jax_cpu_enable_async_dispatch", False)
        # Otherwise JAX takes three quarters of a GPU that other tools of the run need too.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        try:
            self._restart(threads=1)
        except (RuntimeError, AssertionError):
            if device != "cuda":
                raise
            raise BadInput(
                f"jax {self.version} finds no CUDA device; it needs a GPU and JAX's CUDA plugin"
            ) from None

    def _restart(self, threads: int) -> None:
        # XLA sizes its thread pools from this as its client starts. The better-known flag
        # xla_cpu_multi_thread_eigen does not limit them.
        os.environ["PJRT_NPROC"] = str(threads)
        clear_backends()  # type: ignore[no-untyped-call]
        jax.devices()
        self._threads = threads
        self.generation += 1

    @contextmanager
    def using(self, threads: int) -> Iterator[None]:
        if threads != self._threads:
            self._restart(threads)
        yield

    def put(self, array: NDArray[Any]) -> Array:
        return jax.device_put(array).block_until_ready()

    def build(
        self, kernel: Function, arrays: Sequence[Array], sizes: Mapping[str, int]
    ) -> Function:
        # JAX keys its caches weakly by the function, so they go when this fresh one does.
        compiled = jax.jit(partial(kernel, self.xp, **sizes)).lower(*arrays).compile()
        if isinstance(compiled.out_info, jax.ShapeDtypeStruct):
            return lambda *data: compiled(*data).block_until_ready()
        return lambda *data: [result.block_until_ready() for result in compiled(*data)]
