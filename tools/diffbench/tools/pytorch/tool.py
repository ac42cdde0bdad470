"""The tool `pytorch`. This module imports without the library."""

from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.autodiff.tool import AutodiffTool


class PyTorch(AutodiffTool):
    name = "pytorch"
    id = "464c0af7-befe-4181-bba0-eb7e5c30788b"
    package = "torch"

    def start(self) -> Runtime:
        from diffbench.tools.pytorch.runtime import PyTorchRuntime

        return PyTorchRuntime(self.device)
