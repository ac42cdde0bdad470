"""One run: checks what was asked for, then sees its jobs through to an outcome."""

import asyncio
import math
import uuid
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import grpc

from diffbench.history.store import Store
from diffbench.intermediary.gate import Gate
from diffbench.intermediary.job import Job, Stopped, Terms, TimedOut
from diffbench.intermediary.journal import Journal
from diffbench.intermediary.registry import Registry
from diffbench.intermediary.tool_link import ToolLink, UnfitTool
from diffbench.sdk import wire
from diffbench.sdk.blobs import BlobStore
from diffbench.sdk.errors import BadInput, BenchFailure, NotFound
from diffbench.sdk.specs import parse_tool
from diffbench.v1 import eval_pb2, result_pb2, tool_pb2
from diffbench.v1.eval_pb2 import EvalServiceEvaluateRequest as ToEval
from diffbench.v1.eval_pb2_grpc import EvalServiceStub
from diffbench.v1.intermediary_pb2 import RunRequest, RunStarted
from diffbench.v1.value_pb2 import Struct

# A campaign's models compile in about a second. A real model can keep TVM busy for minutes.
_CAMPAIGN_TIMEOUT_SECONDS = 30
_TIMEOUT_SECONDS = 600
_DEFINE_SECONDS = 60
MAX_JOBS = 256


@dataclass(frozen=True)
class Bench:
    """What all runs share."""

    registry: Registry
    store: Store
    # Has one thread, on which runs write to the store.
    store_thread: Executor
    blobs: BlobStore
    gate: Gate = field(default_factory=Gate)


class Run:
    def __init__(self, bench: Bench, request: RunRequest) -> None:
        self.id = uuid.uuid4().hex
        self.journal = Journal(bench.store, bench.store_thread)
        self._bench = bench
        self._request = request
        self._jobs: list[Job] = []

    def stop(self) -> None:
        self.journal.note(result_pb2.OUTCOME_INTERRUPT)
        for job in self._jobs:
            job.stop()

    def notify(self, job: int, notices: Iterable[Struct]) -> None:
        if not (self._request.driven and 0 <= job < len(self._jobs)):
            raise NotFound(f"run {self.id} has no driven job {job}")
        for notice in notices:
            self._jobs[job].send(ToEval(notice=notice))

    async def execute(self) -> None:
        """Raises BadInput where the request is at fault, and BenchFailure if it cannot start."""
        request, bench = self._request, self._bench
        self._check_request()
        targets = bench.registry.eval_targets(request.eval)
        definition = await self._define(targets[0])
        async with AsyncExitStack() as stack:
            campaign = definition.mode == eval_pb2.MODE_CAMPAIGN
            if request.driven and not campaign:
                raise BadInput(f"{request.eval} is not a campaign, so it cannot be driven")
            usual = _CAMPAIGN_TIMEOUT_SECONDS if campaign else _TIMEOUT_SECONDS
            terms = Terms(request.timeout_seconds or usual, request.whole_rounds)
            tools = await self._connect(definition, terms.timeout_seconds, stack)
            timed = definition.mode == eval_pb2.MODE_TIMED
            await stack.enter_async_context(bench.gate.alone() if timed else bench.gate.shared())
            count = (request.jobs or len(targets)) if campaign else 1
            participants = [tool.participant for tool in tools.values()]
            for index in range(count):
                start = eval_pb2.Start(
                    options=request.options,
                    tools=participants,
                    job=index,
                    jobs=count,
                    driven=request.driven,
                )
                job = Job(definition, start, terms, tools, self.journal, bench.blobs, self._share)
                self._jobs.append(job)
            started = RunStarted(
                run_id=self.id,
                eval=definition.name,
                tools=participants,
                cases=definition.cases,
                jobs=count,
                eval_id=definition.id,
                mode=definition.mode,
                label=request.label,
            )
            await self.journal.start(started, request.options)
            await self._see_through([targets[index % len(targets)] for index in range(count)])

    def _check_request(self) -> None:
        request = self._request
        if not request.tools:
            raise BadInput("a run needs at least one tool")
        if len(set(request.tools)) < len(request.tools):
            raise BadInput("the same tool is given twice")
        if not 0 <= request.jobs <= MAX_JOBS:
            raise BadInput(f"jobs must be between 1 and {MAX_JOBS}, not {request.jobs}")
        timeout = request.timeout_seconds
        if math.isnan(timeout) or not 0 <= timeout <= wire.MAX_TIMEOUT_SECONDS:
            raise BadInput(f"the timeout must be between 0 and {wire.MAX_TIMEOUT_SECONDS} seconds")

    async def _define(self, target: str) -> eval_pb2.EvalServiceDefineResponse:
        request = eval_pb2.EvalServiceDefineRequest(options=self._request.options)
        async with wire.aio_channel(target) as channel:
            try:
                return await EvalServiceStub(channel).Define(request, timeout=_DEFINE_SECONDS)
            except grpc.RpcError as error:
                raise wire.translate(error, f"eval {self._request.eval}") from None

    async def _connect(
        self, definition: eval_pb2.EvalServiceDefineResponse, timeout: float, stack: AsyncExitStack
    ) -> dict[str, ToolLink]:
        tools = {}
        for label in self._request.tools:
            spec = parse_tool(label)
            target = self._bench.registry.tool_target(spec)
            tool = tools[label] = ToolLink(spec, target, self._bench.blobs, timeout)
            stack.push_async_callback(tool.close)
            await tool.connect()
            for capability in definition.requires:
                if not tool.can(capability):
                    name = tool_pb2.Capability.Name(capability).removeprefix("CAPABILITY_")
                    raise UnfitTool(f"{definition.name} needs {name}, which tool {label} lacks")
        return tools

    async def _see_through(self, targets: list[str]) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for job, target in zip(self._jobs, targets, strict=True):
                    tasks.create_task(job.run(target))
        except asyncio.CancelledError:
            self.journal.note(result_pb2.OUTCOME_INTERRUPT)
            await self.journal.finish("")
            raise
        except ExceptionGroup as group:
            if isinstance(error := _first(group), Stopped):
                await self.journal.finish("")
                return
            timed_out = isinstance(error, TimedOut)
            self.journal.note(result_pb2.OUTCOME_TIMEOUT if timed_out else result_pb2.OUTCOME_ERROR)
            await self.journal.finish(str(error))
            if not isinstance(error, TimedOut | BenchFailure):
                raise error from None
        else:
            await self.journal.finish("")

    def _share(self, sender: Job, notice: Struct) -> None:
        for job in self._jobs:
            if job is not sender:
                job.send(ToEval(notice=notice))


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
