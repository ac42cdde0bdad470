"""Relays one job: the stream on which one process of an eval drives its rounds."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import grpc

from diffbench.intermediary.journal import Journal
from diffbench.intermediary.tool_link import ToolLink
from diffbench.sdk import blobs, wire
from diffbench.sdk.errors import BenchFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2 as pb
from diffbench.v1 import result_pb2
from diffbench.v1.eval_pb2 import EvalServiceEvaluateRequest as ToEval
from diffbench.v1.eval_pb2_grpc import EvalServiceStub
from diffbench.v1.intermediary_pb2 import Event, RoundRecord
from diffbench.v1.value_pb2 import Struct


class TimedOut(Exception):
    """A round of a timed run passed the limit. The tool may still be busy, so the run ends."""


class Job:
    def __init__(
        self,
        definition: pb.EvalServiceDefineResponse,
        start: pb.Start,
        tools: Mapping[str, ToolLink],
        journal: Journal,
        store: blobs.BlobStore,
        share: Callable[["Job", Struct], None],
    ) -> None:
        self._name = f"eval {definition.name}"
        self._mode = definition.mode
        self._index = start.job
        self._tools = tools
        self._journal = journal
        self._blobs = store
        self._share = share
        self._records: dict[int, RoundRecord] = {}
        # One writer serves the stream. A string is a blob, read only as fast as it can be sent.
        self._outbox: asyncio.Queue[ToEval | str] = asyncio.Queue()
        self.send(ToEval(start=start))

    def send(self, message: ToEval) -> None:
        self._outbox.put_nowait(message)

    async def run(self, target: str) -> None:
        async with grpc.aio.insecure_channel(target, wire.OPTIONS) as channel:
            stream = EvalServiceStub(channel).Evaluate()
            async with asyncio.TaskGroup() as tasks:
                writer = tasks.create_task(self._write(stream))
                try:
                    await self._read(stream, tasks)
                except grpc.RpcError as error:
                    raise wire.translate(error, self._name) from None
                writer.cancel()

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
            match message.WhichOneof("kind"):
                case "round":
                    tasks.create_task(self._relay(message.round))
                case "analysis":
                    await self._analyse(message.analysis)
                case "finding":
                    await self._journal.finding(message.finding)
                case "progress":
                    self._journal.progress(self._index, dict(message.progress.counters))
                case "report":
                    await self._journal.add(Event(report=message.report))
                case "notice":
                    self._share(self, message.notice)
                case "fetch":
                    self._outbox.put_nowait(message.fetch.digest)
                case "end":
                    return
        raise BenchFailure(f"{self._name} hung up before its end")

    async def _relay(self, round_: pb.Round) -> None:
        if round_.tool not in self._tools:
            raise BenchFailure(f"{self._name} asked for {round_.tool!r}, which is not in the run")
        reply = await self._tools[round_.tool].relay(round_)
        if self._mode != pb.MODE_CAMPAIGN and reply.WhichOneof("response") in _LOGGED:
            await self._log(round_, reply)
        self.send(ToEval(reply=reply))

    async def _log(self, round_: pb.Round, reply: pb.Reply) -> None:
        is_define = reply.HasField("define")
        response = reply.define if is_define else reply.evaluate
        record = self._records[round_.id] = RoundRecord(
            id=round_.id,
            tool=round_.tool,
            function=round_.evaluate.function,
            description=round_.description,
            nanoseconds=reply.nanoseconds,
            timings=response.timings,
            failure=response.failure if response.HasField("failure") else None,
        )
        await self._journal.add(Event(round=record))
        if self._mode == pb.MODE_TIMED and record.HasField("failure"):
            if record.failure.verdict == Verdict.TIMEOUT.wire:
                raise TimedOut(f"{record.tool}: {record.failure.message}")
            self._journal.note(
                result_pb2.OUTCOME_UNDEFINED if is_define else result_pb2.OUTCOME_FAILURE
            )

    async def _analyse(self, analysis: result_pb2.Analysis) -> None:
        record = self._records.get(analysis.round_id)
        if record is None or not analysis.verdict:
            raise BenchFailure(f"{self._name} sent an analysis with no verdict or no logged round")
        await self._journal.analysis(analysis, record, self._tools[record.tool].participant)


_LOGGED = ("define", "evaluate")
