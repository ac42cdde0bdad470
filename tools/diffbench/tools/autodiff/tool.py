"""The service side of an autodiff tool."""

from abc import abstractmethod
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Self

from diffbench.sdk.devices import DEFAULT_DEVICE
from diffbench.sdk.errors import BadInput
from diffbench.sdk.machine import cores
from diffbench.sdk.tool import Call, Module, Program, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.tools.autodiff.harness import Harness
from diffbench.tools.autodiff.kernels import VALUES
from diffbench.tools.autodiff.runtime import Runtime
from diffbench.v1.tool_pb2 import DescribeResponse, Setting

_THREADS = Setting(name="threads", description="CPU threads for one evaluation", default_value="1")


class AutodiffTool(Tool):
    # What it imports. The extra that installs it has the tool's name.
    package: str
    devices: tuple[str, ...] = ("cpu", "cuda")

    def __init__(self, device: str = DEFAULT_DEVICE) -> None:
        if device not in self.devices:
            raise BadInput(f"{self.name}'s device is {' or '.join(self.devices)}, not {device!r}")
        if not find_spec(self.package):
            raise BadInput(f"{self.name} is not installed: pip install 'diffbench[{self.name}]'")
        self.device = device
        self._runtime = self.start()
        self.version = self._runtime.version

    @classmethod
    def open(cls, launch_options: Mapping[str, str]) -> Self:
        if others := sorted(launch_options.keys() - {"device"}):
            raise BadInput(f"{cls.name} does not take {' or '.join(others)}")
        return cls(**launch_options)

    @abstractmethod
    def start(self) -> Runtime:
        """Imports the library. Raises BadInput if it cannot use `self.device`."""

    def describe(self, settings: Mapping[str, str]) -> DescribeResponse:
        description = super().describe(settings)
        description.settings.append(_THREADS)
        description.threads = self._threads(settings)
        return description

    def define(self, module: Module, call: Call) -> Program:
        if module.name not in self._runtime.derivatives:
            raise ToolFailure(Verdict.UNSUPPORTED, f"there is no module {module.name!r}")
        kernels = VALUES.get(module.name, {}) | self._runtime.derivatives[module.name]
        return Harness(self._runtime, module.name, kernels, self._threads(module.settings))

    def _threads(self, settings: Mapping[str, str]) -> int:
        given, most = settings.get(_THREADS.name, _THREADS.default_value), cores()
        if given not in map(str, range(1, most + 1)):
            raise BadInput(f"{self.name}'s threads is from 1 to {most} here, not {given!r}")
        return int(given)
