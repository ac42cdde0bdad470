"""The tool `jax`. This module imports without the library."""

from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.jax.compiler import JaxCompiler
from diffbench.tools.lowering.tool import LibraryTool


class Jax(LibraryTool):
    compiler = JaxCompiler
    name, id, package = compiler.name, compiler.id, compiler.packages[0]

    def start(self) -> Runtime:
        from diffbench.tools.jax.runtime import JaxRuntime

        return JaxRuntime(self.device)
