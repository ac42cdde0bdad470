"""One run: checks what was asked for, then sees its jobs through to an outcome."""

import asyncio
import math
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

import grpc
from google.protobuf.message import DecodeError

from diffbench.history.store import Store
from diffbench.intermediary.gate import Gate
from diffbench.intermediary.job import Job, Stopped, Terms, TimedOut
from diffbench.intermediary.journal import Journal
from diffbench.intermediary.registry import Peer, Registry
from diffbench.intermediary.replicas import Replicas, UnfitTool
from diffbench.intermediary.tool_link import ToolLink
from diffbench.sdk import heap, machine, wire
from diffbench.sdk.blobs import BlobStore
from diffbench.sdk.errors import BadInput, BenchFailure, NotFound, Outage
from diffbench.sdk.identity import machine_id
from diffbench.sdk.specs import ToolSpec, parse_tool
from diffbench.v1 import eval_pb2, result_pb2, tool_pb2
from diffbench.v1.eval_pb2 import EvalServiceEvaluateRequest as ToEval
from diffbench.v1.eval_pb2_grpc import EvalServiceStub
from diffbench.v1.history_pb2 import Machine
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
    # A timed run passes it alone, and other runs together.
    gate: Gate
    # A timed round passes it alone. Queries, uploads and pages pass together, between such rounds.
    lull: Gate = field(default_factory=Gate)
    # Rounds in flight, by their replica's address.
    load: Counter[str] = field(default_factory=Counter)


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
        peers = bench.registry.eval_peers(request.eval)
        specs = list(map(parse_tool, request.tools))
        found = [(spec, bench.registry.tool_peer(spec)) for spec in specs]
        # The turn is left last, since releasing a module is work too.
        async with AsyncExitStack() as turn, AsyncExitStack() as stack:
            stack.enter_context(bench.blobs.keeping(request.options.SerializeToString()))
            await turn.enter_async_context(self._turn(is_alone=False))
            definition = await self._define(peers[0])
            campaign = definition.mode == eval_pb2.MODE_CAMPAIGN
            if request.driven and not campaign:
                raise BadInput(f"{request.eval} is not a campaign, so it cannot be driven")
            usual = _CAMPAIGN_TIMEOUT_SECONDS if campaign else _TIMEOUT_SECONDS
            limit = request.timeout_seconds or definition.timeout_seconds or usual
            terms = Terms(limit, request.whole_rounds)
            tools = {
                spec.label: await self._connect(spec, peer, definition, terms, stack)
                for spec, peer in found
            }
            if timed := definition.mode == eval_pb2.MODE_TIMED:
                await turn.aclose()
                await turn.enter_async_context(self._turn(is_alone=True))
            turn.callback(heap.tidy)
            for tool in tools.values():
                await tool.begin()
            count = (request.jobs or len(peers)) if campaign else 1
            participants = [tool.participant for tool in tools.values()]
            for index in range(count):
                start = eval_pb2.Start(
                    options=request.options,
                    tools=participants,
                    job=index,
                    jobs=count,
                    eval=request.eval,
                    driven=request.driven,
                )
                self._jobs.append(
                    Job(
                        definition,
                        start,
                        terms,
                        tools,
                        self.journal,
                        bench.blobs,
                        bench.lull,
                        self._share,
                    )
                )
            started = RunStarted(
                run_id=self.id,
                eval=definition.name,
                tools=participants,
                cases=definition.cases,
                jobs=count,
                eval_id=definition.id,
                mode=definition.mode,
                label=request.label,
                machine=_timed_machine(tools) if timed else None,
            )
            await self.journal.start(started, request.options)
            await self._see_through([peers[index % len(peers)] for index in range(count)])

    def _turn(self, is_alone: bool) -> AbstractAsyncContextManager[None]:
        reason = "other runs to end, since this one is timed" if is_alone else "a timed run"
        note = partial(self.journal.feed.note, f"Waiting for {reason}.")
        return self._bench.gate.turn(is_alone, note)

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

    async def _define(self, peer: Peer) -> eval_pb2.EvalServiceDefineResponse:
        name = self._request.eval
        request = eval_pb2.EvalServiceDefineRequest(options=self._request.options, eval=name)
        async with wire.aio_channel(peer.target, peer.token) as channel:
            try:
                return await EvalServiceStub(channel).Define(request, timeout=_DEFINE_SECONDS)
            except grpc.RpcError as error:
                raise wire.translate(error, f"eval {name}") from None

    async def _connect(
        self,
        spec: ToolSpec,
        peer: Peer,
        definition: eval_pb2.EvalServiceDefineResponse,
        terms: Terms,
        stack: AsyncExitStack,
    ) -> ToolLink:
        replicas = Replicas(spec, peer, self._bench.load, self.journal.feed.note)
        is_timed = definition.mode == eval_pb2.MODE_TIMED
        tool = ToolLink(spec, replicas, self._bench.blobs, terms.timeout_seconds, is_timed)
        stack.push_async_callback(tool.end)
        await replicas.connect()
        for capability in definition.requires:
            if not tool.can(capability):
                name = tool_pb2.Capability.Name(capability).removeprefix("CAPABILITY_")
                raise UnfitTool(f"{definition.name} needs {name}, which tool {spec.label} lacks")
        return tool

    async def _see_through(self, peers: list[Peer]) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for job, peer in zip(self._jobs, peers, strict=True):
                    tasks.create_task(job.run(peer))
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
            await self.journal.finish(str(error), isinstance(error, Outage | BadInput))
            if not isinstance(error, TimedOut | BenchFailure):
                raise error from None
        else:
            await self.journal.finish("")

    def _share(self, sender: Job, notice: Struct) -> None:
        for job in self._jobs:
            if job is not sender:
                job.send(ToEval(notice=notice))


def _timed_machine(tools: Mapping[str, ToolLink]) -> Machine:
    """Where the tools are. All containers of this host count as the intermediary's machine."""
    here = machine.host()
    found: dict[str, tuple[str, Machine]] = {}
    for label, tool in tools.items():
        host = here if tool.host.id in ("", here.id) else tool.host
        try:
            described = Machine.FromString(host.machine)
        except DecodeError:
            raise UnfitTool(f"tool {label} describes its host with no Machine") from None
        found[machine_id(described)] = label, described
    (label, described), *others = found.values()
    if others:
        raise UnfitTool(
            f"tools {label} and {others[0][0]} are on unlike machines; time each in its own run"
        )
    return described


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
