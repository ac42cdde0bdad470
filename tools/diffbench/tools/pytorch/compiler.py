"""PyTorch as an ONNX backend."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

from diffbench.backends.compiler import Settings
from diffbench.sdk.errors import first_line
from diffbench.tools.lowering.compiler import EAGER, REFUSALS, LoweringCompiler

_SETUP = """\
import torch
import torch.nn.functional as F
{precision}
tensor = lambda x: torch.tensor(x, device="{device}")
array = lambda y: y.numpy(force=True)
compiled = lambda function: {compiled}
"""
_NO_TF32 = """
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False"""

_DERIVATIVES = """\
def reverse_mode(forward, wrt, of):
    chosen_outputs = compiled(lambda *inputs: part(forward, inputs, [], of)())

    def function(inputs, cotangents):
        leaves = [inputs[i].requires_grad_() for i in wrt]
        pairs = [pair for pair in zip(chosen_outputs(*inputs), cotangents) if pair[0].requires_grad]
        outputs, seeds = [y for y, _ in pairs], [seed for _, seed in pairs]
        return torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)

    return function


def forward_mode(forward, wrt, of):
    def function(inputs, tangents):
        primals = tuple(inputs[i] for i in wrt)
        return torch.func.jvp(part(forward, inputs, wrt, of), primals, tuple(tangents))[1]

    return compiled(function)
"""


class PyTorchCompiler(LoweringCompiler):
    name = extra = "pytorch"
    id = "464c0af7-befe-4181-bba0-eb7e5c30788b"
    packages = ("torch",)
    refusals = (
        *REFUSALS,
        # ONNX leaves it undefined for integers.
        r"^RuntimeError: ZeroDivisionError",
    )
    usual_mode = EAGER
    derivative_source = _DERIVATIVES

    @property
    def environment(self) -> Settings:  # type: ignore[override]
        # Inductor keeps its headers under TMPDIR, wherever its cache is.
        return {
            "TMPDIR": self.scratch.name,
            "TORCHINDUCTOR_CACHE_DIR": f"{self.scratch.name}/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }

    def alternatives(self, settings: Settings) -> list[Settings]:
        return super().alternatives(settings) if shutil.which(os.getenv("CXX", "g++")) else []

    def setup(self, is_compiled: bool) -> str:
        is_cuda = self.device == "cuda"
        return _SETUP.format(
            precision=_NO_TF32 * is_cuda,
            device="cuda" if is_cuda else "cpu",
            compiled="torch.compile(function, dynamic=False)" if is_compiled else "function",
        )

    def load(self) -> str:
        import torch

        return str(torch.__version__)

    def warm_up(self) -> None:
        # The first gradient would import this, and the first tangent load rules: a second each.
        import torch.fx.experimental.symbolic_shapes

        super().warm_up()
        x = torch.ones(2)
        torch.func.jvp(torch.sin, (x,), (x,))

    def has_cuda(self) -> bool:
        import torch

        return bool(torch.cuda.is_available())

    def start(self, is_compiled: bool) -> None:
        from diffbench.backends.job import Unsupported

        if is_compiled and (cause := _why_nothing_compiles(self.device == "cuda")):
            raise Unsupported(f"torch.compile does not work on this machine: {cause}")

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """A model's generated files go as soon as they are loaded."""
        from torch._inductor.utils import fresh_cache

        with TemporaryDirectory() as folder, fresh_cache(dir=folder, delete=False):
            yield

    def wait(self, results: Any) -> None:
        if self.device == "cuda":
            import torch

            torch.cuda.synchronize()


@cache
def _why_nothing_compiles(is_cuda: bool) -> str:
    """Such as a missing C++ compiler. This also builds the headers that all workers share."""
    import torch

    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(64, device="cuda" if is_cuda else "cpu"))
    except Exception as error:
        return first_line(error)
    return ""
