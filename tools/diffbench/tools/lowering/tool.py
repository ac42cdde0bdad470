"""A library that runs the autodiff benchmarks in its service, and ONNX models in workers."""

import os
from collections.abc import Mapping
from typing import ClassVar

from diffbench.backends.processes import THREADS, Zygote
from diffbench.backends.supervisor import Supervisor
from diffbench.sdk.devices import DEFAULT_DEVICE
from diffbench.sdk.errors import BadInput
from diffbench.sdk.plugins import ONLY_MODELS
from diffbench.sdk.tool import Call, Module, Program
from diffbench.tools.autodiff.tool import AutodiffTool
from diffbench.tools.lowering.compiler import MODE, LoweringCompiler
from diffbench.v1.tool_pb2 import DescribeResponse


class LibraryTool(AutodiffTool):
    """It starts only the half that it expects to need, and the other if that is asked for."""

    compiler: ClassVar[type[LoweringCompiler]]
    launch_options = ("device", "python")

    def __init__(self, device: str = DEFAULT_DEVICE, python: str = "") -> None:
        self._python = python
        super().__init__(device)

    def begin(self) -> str:
        if self._python or os.environ.get(ONLY_MODELS):
            options = {"device": self.device} | ({"python": self._python} if self._python else {})
            self._backend = Supervisor.around(Zygote.launch(self.compiler, options))
        else:
            self._backend = Supervisor.deferred(self.compiler(self.device), super().begin())
        return self._backend.version

    def describe(self, settings: Mapping[str, str]) -> DescribeResponse:
        description = self._backend.describe(settings)
        description.MergeFrom(super().describe(settings))
        return description

    def reproducer(self, settings: Mapping[str, str], model: bytes, inputs: object) -> str:
        return self._backend.reproducer(settings, model, inputs)

    def define(self, module: Module, call: Call) -> Program:
        """A setting that only the other half obeys would put a false label on the results."""
        if module.onnx is not None:
            if self.threads(module.settings) != THREADS:
                raise BadInput(f"{self.name} runs ONNX models on one thread; leave out threads")
            return self._backend.define(module, call)
        if self._python:
            raise BadInput(f"{self.name} takes python only for ONNX models")
        for setting in self.compiler.settings:
            usual = self.compiler.usual_mode if setting is MODE else setting.default
            if module.settings.get(setting.name, usual) not in (setting.default, usual):
                raise BadInput(f"{self.name} runs {module.name} only with {setting.name}={usual}")
        return super().define(module, call)

    def close(self) -> None:
        self._backend.close()
