"""JAX as an ONNX backend."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from diffbench.backends.compiler import Setting, Settings
from diffbench.tools.lowering.compiler import COMPILED, EAGER, MODE, REFUSALS, LoweringCompiler

_SCREEN = "screen"
_KERNELS = Setting(
    "kernels",
    'How XLA compiles. "auto" is "stock", and campaigns on eager mode try "screen" first.',
    ("auto", "stock", _SCREEN),
    "auto",
)
# Screening leans on a private name of JAX, and on options that XLA may drop.
_SCREENED_RELEASES = "0.10."

_CACHE = "JAX_COMPILATION_CACHE_DIR"
# Some 200 MB. JAX's own limit would read the whole folder at each write.
_MOST_KERNELS = 30_000

_SETUP = """\
import jax
import jax.numpy as jnp
from jax import lax

jax.config.update("jax_platforms", "{platform}")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")
tensor, array = jax.device_put, np.asarray
compiled = {compiled}
"""

_DERIVATIVES = """\
def reverse_mode(forward, wrt, of):
    def function(inputs, cotangents):
        _, pull_back = jax.vjp(part(forward, inputs, wrt, of), *[inputs[i] for i in wrt])
        return pull_back(cotangents)

    return compiled(function)


def forward_mode(forward, wrt, of):
    def function(inputs, tangents):
        return jax.jvp(part(forward, inputs, wrt, of), [inputs[i] for i in wrt], tangents)[1]

    return compiled(function)
"""


class JaxCompiler(LoweringCompiler):
    name = extra = "jax"
    id = "552c6cd9-5551-494e-a71a-a8fe375c67ab"
    packages = ("jax",)
    refusals = (*REFUSALS, r"\bUNIMPLEMENTED\b")
    settings = (MODE, _KERNELS)
    usual_mode = COMPILED
    derivative_source = _DERIVATIVES

    @property
    def environment(self) -> Settings:  # type: ignore[override]
        return {
            # XLA sizes its thread pools from this.
            "PJRT_NPROC": "1",
            "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
            # A cache that the user has set up would fill with models that nobody runs again.
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            _CACHE: self.scratch.name,
            "JAX_COMPILATION_CACHE_MAX_SIZE": "-1",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            # A finding's origin is a frame inside JAX.
            "JAX_TRACEBACK_FILTERING": "off",
            # Otherwise each worker asks for three quarters of the GPU.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }

    def setup(self, is_compiled: bool) -> str:
        return _SETUP.format(
            platform="cuda" if self.device == "cuda" else "cpu",
            compiled="jax.jit" if is_compiled else "lambda function: function",
        )

    def gains_by_screening(self, settings: Settings) -> bool:
        return self.mode(settings) == EAGER and settings[_KERNELS.name] == _KERNELS.default

    def screening(self) -> Settings:
        works = self.device != "cuda" and version("jaxlib").startswith(_SCREENED_RELEASES)
        return {_KERNELS.name: _SCREEN} if works else {}

    def configured(self, settings: Settings) -> AbstractContextManager[object]:
        if settings.get(_KERNELS.name) != _SCREEN:
            return nullcontext()
        from diffbench.tools.jax.screening import screened

        return screened(True)  # type: ignore[no-any-return]

    def load(self) -> str:
        # The import starts no thread. The first array does.
        import jax

        return jax.__version__

    def has_cuda(self) -> bool:
        import jax

        return bool(jax.devices("cuda"))

    def start(self, is_compiled: bool) -> None:
        import jax

        jax.devices()

    def share_kernels(self) -> None:
        """Loading a primitive takes a fifth of the time that compiling it does."""
        _open_cache()

    def wait(self, results: Any) -> None:
        for result in results:
            result.block_until_ready()


@cache
def _open_cache() -> None:
    """JAX heeds this only in a worker that has compiled nothing yet."""
    import jax

    if len(kernels := list(Path(os.environ[_CACHE]).iterdir())) > _MOST_KERNELS:
        for kernel in kernels:
            kernel.unlink(missing_ok=True)
    jax.config.update("jax_enable_compilation_cache", True)  # type: ignore[no-untyped-call]
