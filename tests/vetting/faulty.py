"""A tool with every capability that keeps to the protocol, until it is given a fault."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import grpc
import numpy as np
import onnx
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from onnx.reference import ReferenceEvaluator
from scipy.special import softmax

from diffbench.sdk import wire
from diffbench.sdk.blobs import BlobStore
from diffbench.sdk.tool import Functions, Program, Tool, ToolFailure
from diffbench.sdk.tool_service import ToolServicer
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import add_ToolServiceServicer_to_server

SERVICE = pb.DESCRIPTOR.services_by_name["ToolService"]


def _repeat(call, runs, seconds):
    if seconds > call.timeout_seconds:
        raise ToolFailure(Verdict.TIMEOUT, "that would take too long")
    for _ in range(runs):
        with call.timed("evaluate"):
            time.sleep(seconds / runs)


class _Lse(Program):
    def evaluate(self, function, argument, call):
        if function != "gradient":
            raise ToolFailure(Verdict.UNSUPPORTED, "no such function")
        _repeat(call, argument["min_runs"], argument["min_seconds"])
        return softmax(argument["x"])


class _Model(Program):
    """Its derivatives are differences, which are exact where a model is linear in each input."""

    def __init__(self, source):
        content = source.content
        model = onnx.load_from_string(
            content if isinstance(content, bytes) else content.read_bytes()
        )
        onnx.load_external_data_for_model(model, str(source.data_directory))
        self._run = ReferenceEvaluator(model).run

    def evaluate(self, function, argument, call):
        if call.repetitions:
            _repeat(call, call.repetitions.min_runs, call.repetitions.min_seconds)
        return getattr(self, function)(**argument)

    def run(self, **inputs):
        return self._run(None, inputs)

    def tangent(self, inputs, tangents, of):
        moved = {name: x + tangents.get(name, 0) for name, x in inputs.items()}
        return list(np.subtract(self._run(of, moved), self._run(of, inputs)))

    def gradient(self, inputs, cotangents, wrt):
        # An elementwise model's Jacobian is its own transpose.
        ((output, seed),) = cotangents.items()
        return [self.tangent(inputs, {name: seed}, [output])[0] for name in wrt]


class _Complete(Tool):
    name, id, version = "complete", "6a1f0f1c-51a8-4a3c-8a57-0c3d4e1b9f27", "1"

    def describe(self, settings):
        description = super().describe(settings)
        extra = ("ONNX", "ANALYSES", "GRADIENT", "TANGENT")
        description.capabilities.extend(f"CAPABILITY_{name}" for name in extra)
        description.settings.add(name="opt", choices=["on", "off"], default_value="on")
        description.plainest["opt"] = "off"
        description.reproducer.source = "from complete import run, gradient, tangent"
        return description

    def define(self, module, call):
        if module.onnx:
            return _Model(module.onnx)
        if module.name not in ("hello", "lse"):
            raise ToolFailure(Verdict.UNSUPPORTED, "no such module")
        return _Lse() if module.name == "lse" else Functions(square=lambda x: x * x)


class _Servicer(ToolServicer):
    def Describe(self, request, context):
        description = super().Describe(request, context)
        description.host.id = "here"
        # Its rule takes seconds.
        description.answers_pings = False
        return description


class Abort(Exception):
    def __init__(self, code):
        self.code = grpc.StatusCode[code]


def _abort(code, details):
    raise Abort(code.name)


_CONTEXT = SimpleNamespace(abort=_abort, is_active=lambda: True)


@contextmanager
def serving(*, services=("health", "reflection"), options=wire.OPTIONS, **faults):
    """Yields an address. `Define=fault` has `fault(request, rightly)` answer each Define."""

    def answer(method, request, context):
        rightly = partial(getattr(servicer, method), context=_CONTEXT)
        try:
            return faults[method](request, rightly) if method in faults else rightly(request)
        except Abort as status:
            context.abort(status.code, "on purpose")

    with BlobStore() as blobs:
        servicer = _Servicer(_Complete(), blobs)
        methods = {name: partial(answer, name) for name in SERVICE.methods_by_name}
        server = grpc.server(ThreadPoolExecutor(4), options=options)
        add_ToolServiceServicer_to_server(SimpleNamespace(**methods), server)
        if "health" in services:
            health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
        if "reflection" in services:
            reflection.enable_server_reflection([SERVICE.full_name], server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()
