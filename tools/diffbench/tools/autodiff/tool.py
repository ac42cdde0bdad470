"""The service side of an autodiff tool."""

import threading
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
    launch_options: tuple[str, ...] = ("device",)

    def __init__(self, device: str = DEFAULT_DEVICE) -> None:
        if device not in self.devices:
            raise BadInput(f"{self.name}'s device is {' or '.join(self.devices)}, not {device!r}")
        self.device = device
        self._runtime: Runtime | None = None
        self._starting = threading.Lock()
        self.version = self.begin()

    @classmethod
    def open(cls, launch_options: Mapping[str, str]) -> Self:
        if others := sorted(launch_options.keys() - cls.launch_options):
            raise BadInput(f"{cls.name} does not take {' or '.join(others)}")
        return cls(**launch_options)

    def begin(self) -> str:
        """Does what must be done before the service is ready, and returns the version."""
        return self._started().version

    @abstractmethod
    def start(self) -> Runtime:
        """Imports the library. Raises BadInput if it cannot use `self.device`."""

    def describe(self, settings: Mapping[str, str]) -> DescribeResponse:
        description = super().describe(settings)
        description.settings.append(_THREADS)
        description.threads = self.threads(settings)
        return description

    def define(self, module: Module, call: Call) -> Program:
        runtime = self._started()
        if module.name not in runtime.derivatives:
            raise ToolFailure(Verdict.UNSUPPORTED, f"there is no module {module.name!r}")
        kernels = VALUES.get(module.name, {}) | runtime.derivatives[module.name]
        return Harness(runtime, module.name, kernels, self.threads(module.settings))

    def threads(self, settings: Mapping[str, str]) -> int:
        given, most = settings.get(_THREADS.name, _THREADS.default_value), cores()
        if given not in map(str, range(1, most + 1)):
            raise BadInput(f"{self.name}'s threads is from 1 to {most} here, not {given!r}")
        return int(given)

    def _started(self) -> Runtime:
        if not find_spec(self.package):
            raise BadInput(f"{self.name} is not installed: pip install 'diffbench[{self.name}]'")
        with self._starting:
            self._runtime = self._runtime or self.start()
        return self._runtime
