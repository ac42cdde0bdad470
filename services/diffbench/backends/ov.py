"""OpenVINO's CPU plugin."""

from __future__ import annotations

import functools
import re
import sys
from typing import TYPE_CHECKING, Any

from diffbench.backends.compiler import PLAIN_REFUSALS, Compiler, Runner, Setting, Settings

if TYPE_CHECKING:
    from diffbench.backends.job import Job

_REFUSALS = (
    *PLAIN_REFUSALS,
    r"No conversion rule found",
    r"element type must be",
    r"must be (?:a )?(?:[Cc]onstant|static)",
    r"Bad format for f8 conversion type",
    r"`fmod` attribute must be set to 1",
)

_PLACE = re.compile(r"(?:failed at|Exception from) (\S+?\.[ch]pp):\d+")
_NODE = re.compile(r"<Node\(\w+\): ([^>]+)>|with name '([^']+)'|Operation name: (\S+)")

_REPRODUCER = """\
import sys

# Importing OpenVINO sends a usage event unless this package is missing.
sys.modules["openvino_telemetry"] = None

import openvino as ov


def run(model, feeds):
    core = ov.Core()
    config = {config}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", config)
    names = [value.name for value in model.graph.input if value.name in feeds]
    request = compiled.create_infer_request()
    request.infer([feeds[name] for name in names])
    return [tensor.data.copy() for tensor in request.output_tensors]
"""


class OpenVino(Compiler):
    name = "openvino"
    id = "1e61980e-4b79-475e-8e64-641b74265d18"
    packages = ("openvino",)
    extra = "openvino"
    settings = (
        # Left alone, OpenVINO computes float32 models in bfloat16 on a CPU that has it.
        Setting("precision", "The type that it computes in.", ("f32", "bf16", "f16"), "f32"),
    )
    refusals = _REFUSALS

    _core: Any = None

    def reproducer(self, settings: Settings) -> str:
        return _REPRODUCER.format(config=_config(settings))

    def load(self) -> str:
        # Its import sends an event and writes a client ID, unless it has to fall back on a stub.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        return str(openvino.__version__).partition("-")[0]

    def build(self, job: Job) -> Runner:
        import openvino

        from diffbench.backends import ov_values

        # A core starts threads, so each worker makes its own.
        self._core = self._core or openvino.Core()
        with job.stage("import"):
            model = self._core.read_model(job.serialized)
        with job.stage("compile"):
            compiled = self._core.compile_model(model, "CPU", _config(job.settings))
        # A request holds the buffers, so only one that is used again runs warm.
        request = functools.cache(compiled.create_infer_request)
        return lambda feeds: ov_values.run(compiled, request, feeds, job)

    def origin(self, error: BaseException) -> str:
        # Each layer that rethrows puts its own place in front. None names a function.
        return "".join(_PLACE.findall(str(error))[-1:]).removeprefix("src/")

    def node(self, error: BaseException, job: Job) -> str:
        # OpenVINO, too, calls a node that has no name after its first output.
        return job.node_in(str(error), _NODE)


def _config(settings: Settings) -> dict[str, object]:
    return {"INFERENCE_PRECISION_HINT": settings["precision"], "INFERENCE_NUM_THREADS": 1}
