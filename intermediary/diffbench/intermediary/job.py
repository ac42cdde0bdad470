"""Relays one job: the stream on which one process of an eval drives its rounds."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import grpc

from diffbench.intermediary import records
from diffbench.intermediary.gate import Gate
from diffbench.intermediary.journal import Journal
from diffbench.intermediary.patience import Patience
from diffbench.intermediary.registry import Peer
from diffbench.intermediary.tool_link import ToolLink
from diffbench.sdk import blobs, wire
from diffbench.sdk.errors import BenchFailure, Outage
from diffbench.sdk.verdicts import Verdict, outcome_of
from diffbench.v1 import eval_pb2 as pb
from diffbench.v1 import result_pb2
from diffbench.v1.eval_pb2 import EvalServiceEvaluateRequest as ToEval
from diffbench.v1.eval_pb2_grpc import EvalServiceStub
from diffbench.v1.intermediary_pb2 import Event, RoundRecord
from diffbench.v1.value_pb2 import Struct

# The timeout is chosen for the tool. An eval gets this much more to start, or to validate.
_EVAL_SECONDS = 10


class TimedOut(Exception):
    """A timed run passed the limit. The tool or the eval may still be busy, so the run ends."""


class _Silent(TimedOut, Outage):
    """It was the eval that passed the limit, perhaps frozen or cut off, so no tool is to blame."""


class Stopped(Exception):
    """The user ended a timed run. Its results are in, so the round in hand is not waited for."""


@dataclass(frozen=True)
class Terms:
    """What the client asked of the relay."""

    timeout_seconds: float
    whole_rounds: bool


class Job:
    def __init__(
        self,
        definition: pb.EvalServiceDefineResponse,
        start: pb.Start,
        terms: Terms,
        tools: Mapping[str, ToolLink],
        journal: Journal,
        store: blobs.BlobStore,
        lull: Gate,
        share: Callable[["Job", Struct], None],
    ) -> None:
        self._name = f"eval {definition.name}"
        self._mode = definition.mode
        self._index = start.job
        self._is_driven = start.driven
        self._terms = terms
        self._patience = Patience(terms.timeout_seconds + _EVAL_SECONDS)
        self._stopped = asyncio.Event()
        self._tools = tools
        self._journal = journal
        self._blobs = store
        self._lull = lull
        self._share = share
        self._records: dict[int, RoundRecord] = {}
        # By tool and handle.
        self._modules: dict[tuple[str, str], str] = {}
        # One writer serves the stream. A string is a blob, read only as fast as it can be sent.
        self._outbox: asyncio.Queue[ToEval | str] = asyncio.Queue()
        self.send(ToEval(start=start))

    def send(self, message: ToEval) -> None:
        self._outbox.put_nowait(message)

    def stop(self) -> None:
        self.send(ToEval(stop=pb.Stop()))
        self._stopped.set()

    async def run(self, peer: Peer) -> None:
        options = () if wire.is_socket(peer.target) else wire.KEEPALIVE
        async with wire.aio_channel(peer.target, peer.token, options) as channel:
            stream = EvalServiceStub(channel).Evaluate()
            async with asyncio.TaskGroup() as tasks:
                writer = tasks.create_task(self._write(stream))
                watcher = tasks.create_task(self._watch())
                try:
                    await self._read(stream, tasks)
                except grpc.RpcError as error:
                    failure = wire.translate(error, self._name)
                    is_broken = isinstance(failure, BenchFailure)
                    raise (Outage(failure) if is_broken else failure) from None
                writer.cancel()
                watcher.cancel()

    async def _watch(self) -> None:
        if self._mode != pb.MODE_TIMED:
            return
        while (seconds := self._patience.left) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), seconds)
                raise Stopped
        raise _Silent(f"{self._name} said nothing for {self._patience.seconds:g} s")

    async def _write(self, stream: grpc.aio.StreamStreamCall[ToEval, Any]) -> None:
        try:
            while True:
                item = await self._outbox.get()
                if isinstance(item, str):
                    for chunk in blobs.chunks(item, self._blobs.path(item)):
                        await stream.write(ToEval(chunk=chunk))
                else:
                    await stream.write(item)
        except (grpc.RpcError, asyncio.InvalidStateError):
            # The stream is over, and the reader has the reason.
            return

    async def _read(
        self,
        stream: grpc.aio.StreamStreamCall[ToEval, pb.EvalServiceEvaluateResponse],
        tasks: asyncio.TaskGroup,
    ) -> None:
        async for message in stream:
            self._patience.renew()
            if self._journal.feed.is_full:
                with self._patience.paused():
                    await self._journal.feed.drain()
            match kind := message.WhichOneof("kind"):
                case "finding" | "report" | "notice" if self._is_driven:
                    event = Event(job=self._index, **{kind: getattr(message, kind)})
                    self._journal.feed.put(event)
                case "round":
                    with self._patience.paused():
                        await self._journal.make_way()
                    tasks.create_task(self._relay(message.round))
                case "analysis":
                    await self._analyse(message.analysis)
                case "finding":
                    await self._journal.finding(message.finding)
                case "progress":
                    self._journal.progress(self._index, dict(message.progress.counters))
                case "report":
                    with self._patience.paused():
                        await self._journal.add(Event(report=message.report))
                case "notice":
                    self._share(self, message.notice)
                case "fetch":
                    self._outbox.put_nowait(message.fetch.digest)
                case "end":
                    with self._patience.paused():
                        await self._journal.flush()
                    return
        raise Outage(f"{self._name} hung up before its end")

    async def _relay(self, round_: pb.Round) -> None:
        if round_.tool not in self._tools:
            raise Outage(f"{self._name} asked for {round_.tool!r}, which is not in the run")
        is_logged = self._mode != pb.MODE_CAMPAIGN and round_.WhichOneof("request") in _LOGGED
        message = ToEval()
        reply = message.reply
        try:
            with self._patience.paused():
                is_timed = self._mode == pb.MODE_TIMED
                async with self._lull.turn(is_alone=True) if is_timed else contextlib.nullcontext():
                    await self._tools[round_.tool].relay(round_, reply)
        except BenchFailure:
            if is_logged:
                self._log(round_, pb.Reply(), unanswered=True)
            raise
        if is_logged:
            self._log(round_, reply)
        self.send(message)

    def _log(self, round_: pb.Round, reply: pb.Reply, unanswered: bool = False) -> None:
        is_define = round_.HasField("define")
        module = (round_.define if is_define else round_.evaluate).module.name
        if reply.define.handle:
            self._modules[round_.tool, reply.define.handle] = module
        module = self._modules.get((round_.tool, round_.evaluate.handle), module)
        record = self._records[round_.id] = records.record_of(round_, reply, module)
        has_failed = self._mode == pb.MODE_TIMED and record.HasField("failure")
        # A backend that names the stage has stopped its worker, and is fit for the next round.
        is_fit = not module and bool(record.failure.stage)
        timed_out = has_failed and record.failure.verdict == Verdict.TIMEOUT.wire and not is_fit
        record.unanswered = unanswered or timed_out
        stored = records.compact(record)
        is_whole = self._terms.whole_rounds
        self._journal.hold(stored, records.whole(record, round_, reply) if is_whole else stored)
        if timed_out:
            raise TimedOut(f"{record.tool}: {record.failure.message}")
        # What comes of an ONNX model is the eval's to judge.
        if has_failed and module:
            self._journal.note(outcome_of(record))

    async def _analyse(self, analysis: result_pb2.Analysis) -> None:
        record = self._records.get(analysis.round_id)
        if record is None or not analysis.verdict:
            raise Outage(f"{self._name} sent an analysis with no verdict or no logged round")
        tool = self._tools[record.tool]
        with self._patience.paused():
            await self._journal.analysis(analysis, record)
            if failure := await tool.tell(analysis):
                raise TimedOut(f"{record.tool}: {failure.message}")


_LOGGED = ("define", "evaluate")
