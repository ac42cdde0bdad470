"""The baseline whose derivatives are written by hand."""

from importlib.metadata import version

from diffbench.sdk.tool import Call, Functions, Module, Program, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict


class Manual(Tool):
    name = "manual"
    id = "a80c8ee0-2d0e-4113-ad68-99b0162ffdd8"
    version = version("diffbench")

    def define(self, module: Module, call: Call) -> Program:
        if module.name != "hello":
            raise ToolFailure(Verdict.UNSUPPORTED, f"there is no module {module.name!r}")
        return Functions(square=lambda x: x * x, double=lambda x: 2 * x)
