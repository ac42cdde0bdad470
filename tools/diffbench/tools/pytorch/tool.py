"""The tool `pytorch`. This module imports without the library."""

from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.lowering.tool import LibraryTool
from diffbench.tools.pytorch.compiler import PyTorchCompiler


class PyTorch(LibraryTool):
    compiler = PyTorchCompiler
    name, id, package = compiler.name, compiler.id, compiler.packages[0]

    def start(self) -> Runtime:
        from diffbench.tools.pytorch.runtime import PyTorchRuntime

        return PyTorchRuntime(self.device)
