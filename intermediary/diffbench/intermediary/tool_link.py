"""One run's connection to one tool. It hides from the eval what the tool cannot do."""

import asyncio
import contextlib
import time

import grpc

from diffbench.sdk import blobs, wire
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.specs import ToolSpec
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.eval_pb2 import Reply, Round
from diffbench.v1.result_pb2 import Analysis, Participant
from diffbench.v1.tool_pb2_grpc import ToolServiceStub

# For calls that do no real work. A closed port fails at once; this is for a silent address.
_ADMIN_SECONDS = 10
_CHUNK_SECONDS = 600
# A tool that enforces the timeout itself can say at which stage it ran out, so it gets to go first.
_GRACE_SECONDS = 2


class UnfitTool(BadInput):
    """It does not answer, or cannot do what the eval needs."""


class ToolLink:
    def __init__(
        self, spec: ToolSpec, target: str, store: blobs.BlobStore, timeout_seconds: float
    ) -> None:
        self.participant = Participant(label=spec.label, settings=spec.settings)
        self._spec = spec
        self._channel = wire.aio_channel(target)
        self._stub = ToolServiceStub(self._channel)
        self._blobs = store
        self._timeout_seconds = timeout_seconds
        self._handles: set[str] = set()
        self._uploading = asyncio.Lock()

    async def connect(self) -> None:
        request = pb.DescribeRequest(settings=self._spec.settings)
        try:
            description = await self._stub.Describe(request, timeout=_ADMIN_SECONDS)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise BadInput(error.details()) from None
            reason = {
                grpc.StatusCode.UNAVAILABLE: "no gRPC service answers at its address",
                grpc.StatusCode.DEADLINE_EXCEEDED: f"no answer in {_ADMIN_SECONDS} s",
                grpc.StatusCode.UNIMPLEMENTED: "the service at its address is not a tool",
            }.get(error.code(), error.details())
            raise UnfitTool(f"cannot use tool {self._spec.label}: {reason}") from None
        self.participant.description.CopyFrom(description)

    async def close(self) -> None:
        with contextlib.suppress(grpc.RpcError):
            for handle in list(self._handles):
                await self._release(handle)
        await self._channel.close()

    def can(self, capability: pb.Capability.ValueType) -> bool:
        return capability in self.participant.description.capabilities

    async def relay(self, round_: Round, reply: Reply) -> None:
        """Fills `reply` in. Only the tool's own call is timed, not the uploads before it."""
        reply.round_id = round_.id
        try:
            match round_.WhichOneof("request"):
                case "describe":
                    request = pb.DescribeRequest(settings=self._spec.settings)
                    request.MergeFrom(round_.describe)
                    description = await self._stub.Describe(request, timeout=_ADMIN_SECONDS)
                    reply.describe.CopyFrom(description)
                case "define":
                    await self._prepare(round_.define)
                    reply.define.CopyFrom(await self._define(round_.define, reply))
                case "evaluate":
                    round_.evaluate.round_id = round_.id
                    round_.evaluate.description = round_.description
                    await self._prepare(round_.evaluate)
                    reply.evaluate.CopyFrom(await self._evaluate(round_.evaluate, reply))
                case "release":
                    await self._release(round_.release.handle)
                    reply.release.SetInParent()
        except grpc.RpcError as error:
            raise wire.translate(error, f"tool {self._spec.label}") from None

    async def tell(self, analysis: Analysis) -> pb.Failure | None:
        """Passes an analysis on, if the tool wants it. Only a timeout is a failure."""
        if not self.can(pb.CAPABILITY_ANALYSES):
            return None
        request = pb.AnalyseRequest(
            round_id=analysis.round_id,
            verdict=analysis.verdict,
            message=analysis.message,
            timeout_seconds=self._timeout_seconds,
        )
        try:
            deadline = self._timeout_seconds + _GRACE_SECONDS
            response = await self._stub.Analyse(request, timeout=deadline)
        except grpc.RpcError as error:
            raise wire.translate(error, f"tool {self._spec.label}") from None
        return response.failure if response.HasField("failure") else None

    async def _prepare(self, request: pb.DefineRequest | pb.EvaluateRequest) -> None:
        if not 0 < request.timeout_seconds < self._timeout_seconds:
            request.timeout_seconds = self._timeout_seconds
        if not request.HasField("module"):
            return
        module = request.module
        module.settings.update({**self._spec.settings, **module.settings})
        digests = [digest for digest in (module.onnx.digest, *module.onnx.data_digests) if digest]
        if self.can(pb.CAPABILITY_BLOBS):
            for digest in digests:
                await self._upload(digest)
        elif module.onnx.data_digests:
            raise UnfitTool(f"tool {self._spec.label} takes no blobs, so no external data")
        elif digests:
            module.onnx.serialized = self._blobs.path(module.onnx.digest).read_bytes()

    async def _upload(self, digest: str) -> None:
        path = self._blobs.path(digest)
        chunk = blobs.probe(digest, path)
        async with self._uploading:
            while True:
                request = pb.PutBlobRequest(chunk=chunk)
                received = (await self._stub.PutBlob(request, timeout=_CHUNK_SECONDS)).received
                if received >= chunk.size:
                    return
                if chunk.data and received <= chunk.offset:
                    raise BenchFailure(f"tool {self._spec.label} drops the chunks of a blob")
                chunk = blobs.chunk_at(digest, path, received)

    def _startup(self, request: pb.DefineRequest | pb.EvaluateRequest) -> float:
        is_model = request.module.HasField("onnx")
        return self.participant.description.startup_seconds if is_model else 0

    async def _define(self, request: pb.DefineRequest, reply: Reply) -> pb.DefineResponse:
        response = pb.DefineResponse()
        with _Stopwatch(reply, response.failure, request.timeout_seconds) as deadline:
            response = await self._stub.Define(request, timeout=deadline + self._startup(request))
        if response.handle:
            self._handles.add(response.handle)
        return response

    async def _evaluate(self, request: pb.EvaluateRequest, reply: Reply) -> pb.EvaluateResponse:
        if request.HasField("module") and not self.can(pb.CAPABILITY_ONE_SHOT):
            return await self._evaluate_in_steps(request, reply)
        response = pb.EvaluateResponse()
        with _Stopwatch(reply, response.failure, request.timeout_seconds) as deadline:
            return await self._stub.Evaluate(request, timeout=deadline + self._startup(request))
        return response

    async def _evaluate_in_steps(
        self, request: pb.EvaluateRequest, reply: Reply
    ) -> pb.EvaluateResponse:
        definition = pb.DefineRequest(
            module=request.module, timeout_seconds=request.timeout_seconds
        )
        defined = await self._define(definition, reply)
        if defined.HasField("failure"):
            return pb.EvaluateResponse(failure=defined.failure, timings=defined.timings)
        request.handle = defined.handle
        response = await self._evaluate(request, reply)
        response.timings.extend(defined.timings)
        await self._release(defined.handle)
        return response

    async def _release(self, handle: str) -> None:
        self._handles.discard(handle)
        await self._stub.Release(pb.ReleaseRequest(handle=handle), timeout=_ADMIN_SECONDS)


class _Stopwatch:
    """Adds a call's time to the reply, and turns a missed deadline into the tool's failure."""

    def __init__(self, reply: Reply, failure: pb.Failure, timeout_seconds: float) -> None:
        self._reply = reply
        self._failure = failure
        self._timeout_seconds = timeout_seconds

    def __enter__(self) -> float:
        self._start = time.perf_counter_ns()
        return self._timeout_seconds + _GRACE_SECONDS

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._reply.nanoseconds += time.perf_counter_ns() - self._start
        if isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            self._failure.verdict = Verdict.TIMEOUT.wire
            self._failure.message = f"no answer in {self._timeout_seconds:g} s"
            return True
        return False
