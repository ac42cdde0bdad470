"""One run's use of one tool. It hides from the eval what the tool cannot do, and its outages."""

import contextlib
import itertools
from dataclasses import dataclass

from diffbench.intermediary.replica import Lost, Reading, Replica
from diffbench.intermediary.replicas import Replicas, UnfitTool
from diffbench.sdk import blobs, wire
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.specs import ToolSpec
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.eval_pb2 import Reply, Round
from diffbench.v1.result_pb2 import Analysis, Participant

# A round that takes its tool's whole service down would otherwise be tried for ever.
_RETRIES = 4


@dataclass
class _Module:
    """A handle means something to one process, so the module is defined again if that is lost."""

    definition: pb.DefineRequest
    replica: Replica
    handle: str


class ToolLink:
    def __init__(
        self,
        spec: ToolSpec,
        replicas: Replicas,
        store: blobs.BlobStore,
        timeout_seconds: float,
        is_timed: bool,
    ) -> None:
        self._spec = spec
        self._replicas = replicas
        self._blobs = store
        self._timeout_seconds = timeout_seconds
        self._is_timed = is_timed
        # By the handle that the eval knows. Two replicas may well give out the same one.
        self._modules: dict[str, _Module] = {}
        self._handles = map(str, itertools.count(1))
        self._is_deaf_at_work = False
        # The replica that answered last is the one to hear how that was judged.
        self._latest: Replica | None = None

    @property
    def participant(self) -> Participant:
        spec, description = self._spec, self._replicas.description
        participant = Participant(label=spec.label, settings=spec.settings, description=description)
        participant.description.ClearField("host")
        return participant

    @property
    def host(self) -> pb.Host:
        return self._replicas.description.host

    async def begin(self) -> None:
        """Comes when the run has its turn, which may be long after the tool was first reached."""
        await self._replicas.connect()
        if self._is_timed:
            self._latest = self._replicas.keep_one()
        else:
            self._replicas.keep_looking()

    async def end(self) -> None:
        try:
            with contextlib.suppress(BadInput, BenchFailure):
                for module in self._modules.values():
                    await self._release(module)
        finally:
            await self._replicas.close()

    def can(self, capability: pb.Capability.ValueType) -> bool:
        return capability in self._replicas.description.capabilities

    async def relay(self, round_: Round, reply: Reply) -> None:
        """Fills `reply` in. Only the tool's own call is timed: no upload, and no lost attempt."""
        reply.round_id = round_.id
        match round_.WhichOneof("request"):
            case "release":
                if module := self._modules.pop(round_.release.handle, None):
                    await self._release(module)
                reply.release.SetInParent()
                return
            case "define":
                self._complete(round_.define)
            case "evaluate":
                round_.evaluate.round_id = round_.id
                round_.evaluate.description = round_.description
                self._complete(round_.evaluate)
        reading = await self._persist(round_, reply)
        if self._is_timed and reading.has_lapsed and not self._is_deaf_at_work:
            # An outage passes. A tool that answers nothing while it computes does so again.
            if module := self._modules.pop(reply.define.handle, None):
                await self._release(module)
            reply.ClearField("response")
            reading = await self._persist(round_, reply)
            self._is_deaf_at_work = reading.has_lapsed
        reply.nanoseconds = reading.nanoseconds

    async def tell(self, analysis: Analysis) -> pb.Failure | None:
        """Passes an analysis on, if the tool wants it. Only a timeout is a failure."""
        if not self.can(pb.CAPABILITY_ANALYSES) or not self._latest:
            return None
        request = pb.AnalyseRequest(
            round_id=analysis.round_id,
            verdict=analysis.verdict,
            message=analysis.message,
            timeout_seconds=self._timeout_seconds,
        )
        try:
            with self._replicas.using(self._latest):
                response = await self._latest.analyse(request)
        except Lost as loss:
            if self._is_timed:
                raise self._replicas.unreachable(str(loss)) from None
            return None
        return response.failure if response.HasField("failure") else None

    def _complete(self, request: pb.DefineRequest | pb.EvaluateRequest) -> None:
        if not 0 < request.timeout_seconds < self._timeout_seconds:
            request.timeout_seconds = self._timeout_seconds
        if not request.HasField("module"):
            return
        module = request.module
        module.settings.update({**self._spec.settings, **module.settings})
        if self.can(pb.CAPABILITY_BLOBS):
            return
        if module.onnx.data_digests:
            raise UnfitTool(f"tool {self._spec.label} takes no blobs, so no external data")
        if module.onnx.digest:
            path = self._blobs.path(module.onnx.digest)
            if path.stat().st_size > wire.MAX_TENSOR_BYTES:
                raise UnfitTool(f"tool {self._spec.label} takes no blobs, so no model this large")
            module.onnx.serialized = path.read_bytes()

    async def _persist(self, round_: Round, reply: Reply) -> Reading:
        """Every round is safe to try again, but a timing would not be what it had been."""
        module = self._modules.get(round_.evaluate.handle)
        if round_.evaluate.HasField("handle") and not module:
            raise BadInput("that handle is not live")
        for _ in range(attempts := len(self._replicas) + _RETRIES):
            replica = await self._replica_for(module)
            try:
                with self._replicas.using(replica):
                    return await self._attempt(replica, module, round_, reply)
            except Lost as loss:
                if self._is_timed:
                    raise self._replicas.unreachable(str(loss)) from None
        raise self._replicas.unreachable(f"it was lost {attempts} times in one round")

    async def _replica_for(self, module: _Module | None) -> Replica:
        if self._is_timed and self._latest:
            return self._latest
        if module and self._replicas.has(module.replica):
            return module.replica
        return await self._replicas.least_busy()

    async def _attempt(
        self, replica: Replica, module: _Module | None, round_: Round, reply: Reply
    ) -> Reading:
        reading = Reading()
        match round_.WhichOneof("request"):
            case "describe":
                request = round_.describe
                request.settings.update({**self._spec.settings, **request.settings})
                reply.describe.CopyFrom(await replica.describe(request, self._timeout_seconds))
            case "define":
                reply.define.CopyFrom(await self._define(replica, round_.define, reading))
                if theirs := reply.define.handle:
                    reply.define.handle = next(self._handles)
                    self._modules[reply.define.handle] = _Module(round_.define, replica, theirs)
            case "evaluate":
                response = await self._evaluate(replica, module, round_.evaluate, reading)
                reply.evaluate.CopyFrom(response)
        self._latest = replica
        return reading

    async def _define(
        self, replica: Replica, request: pb.DefineRequest, reading: Reading
    ) -> pb.DefineResponse:
        await self._upload(replica, request.module)
        return await replica.define(request, reading)

    async def _evaluate(
        self,
        replica: Replica,
        module: _Module | None,
        request: pb.EvaluateRequest,
        reading: Reading,
    ) -> pb.EvaluateResponse:
        if module:
            if module.replica is not replica:
                defined = await self._define(replica, module.definition, Reading())
                if defined.HasField("failure"):
                    return pb.EvaluateResponse(failure=defined.failure)
                module.replica, module.handle = replica, defined.handle
            ours, request.handle = request.handle, module.handle
            try:
                return await replica.evaluate(request, reading)
            finally:
                request.handle = ours
        if self.can(pb.CAPABILITY_ONE_SHOT):
            await self._upload(replica, request.module)
            return await replica.evaluate(request, reading)
        return await self._evaluate_in_steps(replica, request, reading)

    async def _evaluate_in_steps(
        self, replica: Replica, request: pb.EvaluateRequest, reading: Reading
    ) -> pb.EvaluateResponse:
        definition = pb.DefineRequest(
            module=request.module, timeout_seconds=request.timeout_seconds
        )
        defined = await self._define(replica, definition, reading)
        if defined.HasField("failure"):
            return pb.EvaluateResponse(failure=defined.failure, timings=defined.timings)
        handle = next(self._handles)
        self._modules[handle] = _Module(definition, replica, defined.handle)
        step = pb.EvaluateRequest()
        step.CopyFrom(request)
        step.handle = defined.handle
        response = await replica.evaluate(step, reading)
        response.timings.extend(defined.timings)
        await self._release(self._modules.pop(handle))
        return response

    async def _upload(self, replica: Replica, module: pb.Module) -> None:
        for digest in filter(None, (module.onnx.digest, *module.onnx.data_digests)):
            await replica.upload(digest, self._blobs.path(digest))

    async def _release(self, module: _Module) -> None:
        """A replica that was lost may have been replaced, and given the handle to another."""
        if self._replicas.has(module.replica):
            with contextlib.suppress(Lost), self._replicas.using(module.replica):
                await module.replica.release(module.handle)
