"""Serves a `Tool` over gRPC."""

import threading
import time
import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

import grpc

from diffbench.sdk import machine, values
from diffbench.sdk.blobs import BlobStore, MissingBlob, mapped
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.path_guard import refuse_paths
from diffbench.sdk.shared_blobs import SharedBlobs
from diffbench.sdk.tool import Call, Module, OnnxSource, Program, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.sdk.wire import status_text
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import ToolServiceServicer

DEFAULT_TIMEOUT_SECONDS = 600.0
# Each live module of a backend holds a process.
MAX_LIVE_MODULES = 64
_ABANDONED_SECONDS = 600


class ToolServicer(ToolServiceServicer):
    def __init__(self, tool: Tool, blobs: BlobStore | SharedBlobs) -> None:
        self._tool = tool
        self._blobs = blobs
        self._declared = {setting.name: setting for setting in tool.describe({}).settings}
        self._programs: dict[str, Program] = {}
        self._used_at: dict[str, float] = {}
        self._host = machine.host()
        self._free_handles = threading.Semaphore(MAX_LIVE_MODULES)

    def Describe(
        self, request: pb.DescribeRequest, context: grpc.ServicerContext
    ) -> pb.DescribeResponse:
        with _statuses(context):
            settings = self._complete(request.settings)
            description = self._tool.describe(settings)
            if request.model:
                refuse_paths(request.model, ())
                inputs = values.decode(request.inputs)
                if source := self._tool.reproducer(settings, request.model, inputs):
                    description.reproducer.source = source
        description.capabilities.extend([pb.CAPABILITY_ONE_SHOT, pb.CAPABILITY_BLOBS])
        description.host.CopyFrom(self._host)
        # gRPC's own threads answer them, so even a tool that holds the interpreter's lock does.
        description.answers_pings = True
        return description

    def Define(self, request: pb.DefineRequest, context: grpc.ServicerContext) -> pb.DefineResponse:
        if len(self._programs) >= MAX_LIVE_MODULES:
            self._release_abandoned()
        if not self._free_handles.acquire(blocking=False):
            context.abort(
                grpc.StatusCode.RESOURCE_EXHAUSTED, f"{MAX_LIVE_MODULES} modules are live already"
            )
        response = pb.DefineResponse()
        try:
            with _statuses(context):
                module = self._module(request.module)
                with _answering(response, _call(request.timeout_seconds)) as call:
                    program = self._tool.define(module, call)
                    response.handle = uuid.uuid4().hex
                    self._used_at[response.handle] = time.monotonic()
                    self._programs[response.handle] = program
        finally:
            if not response.handle:
                self._free_handles.release()
        if not context.is_active():
            # The caller has gone, and nobody else knows the handle.
            self._release(response.handle)
        return response

    def Evaluate(
        self, request: pb.EvaluateRequest, context: grpc.ServicerContext
    ) -> pb.EvaluateResponse:
        response = pb.EvaluateResponse()
        with _statuses(context):
            argument = values.decode(request.input)
            call = _call(request.timeout_seconds, request.round_id, request.description)
            call.function = request.function
            if request.HasField("repetitions"):
                call.repetitions = request.repetitions
            if request.HasField("module"):
                module = self._module(request.module)
                with (
                    _answering(response, call),
                    closing(self._tool.define(module, call)) as one_shot,
                ):
                    output = one_shot.evaluate(request.function, argument, call)
                    values.encode_into(response.output, output)
            elif program := self._programs.get(request.handle):
                self._used_at[request.handle] = call.deadline
                with _answering(response, call):
                    output = program.evaluate(request.function, argument, call)
                    values.encode_into(response.output, output)
            else:
                context.abort(grpc.StatusCode.NOT_FOUND, "that handle is not live")
        response.peak_memory_bytes = call.peak_memory_bytes
        return response

    def Release(
        self, request: pb.ReleaseRequest, context: grpc.ServicerContext
    ) -> pb.ReleaseResponse:
        self._release(request.handle)
        return pb.ReleaseResponse()

    def PutBlob(
        self, request: pb.PutBlobRequest, context: grpc.ServicerContext
    ) -> pb.PutBlobResponse:
        with _statuses(context):
            return pb.PutBlobResponse(received=self._blobs.put(request.chunk))

    def Analyse(
        self, request: pb.AnalyseRequest, context: grpc.ServicerContext
    ) -> pb.AnalyseResponse:
        call = _call(request.timeout_seconds, request.round_id)
        try:
            with _statuses(context):
                self._tool.analyse(Verdict.from_wire(request.verdict), request.message, call)
        except ToolFailure as error:
            return pb.AnalyseResponse(failure=error.failure)
        return pb.AnalyseResponse()

    def _release_abandoned(self) -> None:
        """A caller that was killed or cut off never releases its modules."""
        for handle, used_at in self._used_at.copy().items():
            if time.monotonic() - used_at > _ABANDONED_SECONDS:
                self._release(handle)

    def _release(self, handle: str) -> None:
        self._used_at.pop(handle, None)
        if program := self._programs.pop(handle, None):
            self._free_handles.release()
            program.close()

    def _complete(self, settings: Mapping[str, str]) -> dict[str, str]:
        name = self._tool.name
        for key, value in settings.items():
            if key not in self._declared:
                known = ", ".join(self._declared) or "none"
                raise BadInput(f"{name} has no setting {key!r}; its settings: {known}")
            choices = self._declared[key].choices
            if choices and value not in choices:
                raise BadInput(f"{name}'s {key} is one of {', '.join(choices)}, not {value!r}")
        defaults = {key: setting.default_value for key, setting in self._declared.items()}
        return {**defaults, **settings}

    def _module(self, module: pb.Module) -> Module:
        return Module(
            name=module.name,
            onnx=self._source(module.onnx) if module.HasField("onnx") else None,
            settings=self._complete(module.settings),
            isolated=module.isolated,
            memory_limit_bytes=module.memory_limit_bytes,
        )

    def _source(self, model: pb.OnnxModel) -> OnnxSource:
        for digest in model.data_digests:
            self._blobs.path(digest)
        content = self._blobs.path(model.digest) if model.digest else model.serialized
        serialized = content if isinstance(content, bytes) else mapped(content)
        refuse_paths(serialized, model.data_digests)
        return OnnxSource(content, self._blobs.directory)


@contextmanager
def _statuses(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except MissingBlob as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, status_text(error))
    except BadInput as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, status_text(error))
    except BenchFailure as error:
        context.abort(grpc.StatusCode.INTERNAL, status_text(error))


def _call(timeout_seconds: float, round_id: int = 0, description: str = "") -> Call:
    limit = timeout_seconds if timeout_seconds > 0 else DEFAULT_TIMEOUT_SECONDS
    return Call(limit, round_id, description)


@contextmanager
def _answering(response: pb.DefineResponse | pb.EvaluateResponse, call: Call) -> Iterator[Call]:
    """Whatever the tool's own code raises becomes the response's failure."""
    try:
        yield call
    except (BadInput, BenchFailure):
        raise
    except ToolFailure as error:
        response.failure.CopyFrom(error.failure)
    except Exception as error:
        response.failure.verdict = Verdict.ERROR.wire
        response.failure.message = f"{type(error).__name__}: {error}"
        response.failure.detail = traceback.format_exc()
    for name, samples in call.timings.items():
        response.timings.add(name=name, nanoseconds=samples)
