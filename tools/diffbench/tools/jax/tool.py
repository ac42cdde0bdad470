"""The tool `jax`. This module imports without the library."""

from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.autodiff.tool import AutodiffTool


class Jax(AutodiffTool):
    name = "jax"
    id = "552c6cd9-5551-494e-a71a-a8fe375c67ab"
    package = "jax"

    def start(self) -> Runtime:
        from diffbench.tools.jax.runtime import JaxRuntime

        return JaxRuntime(self.device)
