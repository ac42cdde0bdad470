"""An eval's view of a run: the tools that it may ask, and the results that it may hand in."""

import io
import itertools
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from diffbench.sdk import values
from diffbench.sdk.blobs import mapped
from diffbench.sdk.errors import BadInput, encodable
from diffbench.sdk.shared_blobs import SharedBlobs
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, tool_pb2
from diffbench.v1.blob_pb2 import BlobChunk
from diffbench.v1.eval_pb2 import EvalServiceEvaluateRequest as Incoming
from diffbench.v1.eval_pb2 import EvalServiceEvaluateResponse as Outgoing
from diffbench.v1.result_pb2 import Analysis, BenchmarkCase, Finding, Participant
from diffbench.v1.value_pb2 import Struct


class RunEnded(Exception):
    """The intermediary hung up, so no answer will come. Let it pass."""


@dataclass(frozen=True)
class Answer:
    """A tool's reply to a Define (`handle`) or an Evaluate (`output`), unless it failed."""

    round_id: int
    # Measured by the intermediary around the call.
    nanoseconds: int
    # Measured by the tool.
    timings: Mapping[str, list[int]]
    failure: tool_pb2.Failure | None
    handle: str = ""
    output: Any = None


class Session:
    def __init__(self, start: eval_pb2.Start, send: Callable[[Outgoing], None]) -> None:
        self.tools = [RemoteTool(participant, self) for participant in start.tools]
        self.job = start.job
        self.jobs = start.jobs
        # Whether the client hands out the work, as notices.
        self.driven = start.driven
        # Set when the user asks the run to end early. A long eval polls it.
        self.stopping = threading.Event()
        self._send = send
        self._round_ids = itertools.count(1)
        self._pending: dict[int, Future[eval_pb2.Reply]] = {}
        self._chunks: queue.SimpleQueue[BlobChunk | None] = queue.SimpleQueue()
        self._notices: queue.SimpleQueue[Struct] = queue.SimpleQueue()
        self._ended = False
        self._lock = threading.Lock()

    def analyse(
        self, round_id: int, case: BenchmarkCase, verdict: Verdict, message: str = ""
    ) -> None:
        """Judges a round. The judgement is stored as a result, with the round's times."""
        analysis = Analysis(
            round_id=round_id, benchmark=case, verdict=verdict.wire, message=encodable(message)
        )
        self._send(Outgoing(analysis=analysis))

    def add_finding(self, finding: Finding) -> None:
        self._send(Outgoing(finding=finding))

    def progress(self, counters: Mapping[str, float]) -> None:
        self._send(Outgoing(progress=eval_pb2.Progress(counters=counters)))

    def report(self, result: Mapping[str, object]) -> None:
        """Passes a result in the eval's own terms on to the client."""
        self._send(Outgoing(report=values.encode_struct(result)))

    def fetch(self, digest: str) -> memoryview:
        """A blob that the client uploaded. One thread at a time may fetch."""
        if shared := SharedBlobs.at_hand():
            # The intermediary knows best what to say of one that it lacks.
            with suppress(BadInput):
                return memoryview(mapped(shared.path(digest)))
        self._send(Outgoing(fetch=eval_pb2.FetchBlob(digest=digest)))
        content = io.BytesIO()
        while chunk := self._chunks.get():
            content.write(chunk.data)
            if content.tell() >= chunk.size:
                return content.getbuffer().toreadonly()
        raise RunEnded

    def share(self, notice: Mapping[str, object]) -> None:
        """Tells the run's other jobs something that this one has learned."""
        self._send(Outgoing(notice=values.encode_struct(notice)))

    def notices(self, seconds: float = 0) -> Iterator[dict[str, Any]]:
        """What other jobs have shared since the last call. Waits up to `seconds` for the first."""
        with suppress(queue.Empty):
            yield values.decode_struct(self._notices.get(timeout=seconds))
        while not self._notices.empty():
            yield values.decode_struct(self._notices.get())

    def begin_round(self, message: Outgoing) -> Future[eval_pb2.Reply]:
        reply: Future[eval_pb2.Reply] = Future()
        with self._lock:
            if self._ended:
                raise RunEnded
            message.round.id = next(self._round_ids)
            self._pending[message.round.id] = reply
        self._send(message)
        return reply

    def receive(self, message: Incoming) -> None:
        match message.WhichOneof("kind"):
            case "reply":
                self._pending.pop(message.reply.round_id).set_result(message.reply)
            case "chunk":
                self._chunks.put(message.chunk)
            case "notice":
                self._notices.put(message.notice)
            case "stop":
                self.stopping.set()

    def hang_up(self) -> None:
        with self._lock:
            self._ended = True
        self.stopping.set()
        self._chunks.put(None)
        for reply in self._pending.values():
            reply.set_exception(RunEnded())


class RemoteTool:
    """Each call is one round through the intermediary. Several threads may call at once."""

    def __init__(self, participant: Participant, session: Session) -> None:
        self.label = participant.label
        self.settings = dict(participant.settings)
        self.description = participant.description
        self._session = session

    def describe(
        self, settings: Mapping[str, str], *, model: bytes = b"", inputs: object = None
    ) -> tool_pb2.DescribeResponse:
        """Given an ONNX model and its inputs, a tool may write a reproducer for them alone."""
        message = self._round("")
        message.round.describe.SetInParent()
        message.round.describe.settings.update(settings)
        message.round.describe.model = model
        if inputs is not None:
            values.encode_into(message.round.describe.inputs, inputs)
        return self._session.begin_round(message).result().describe

    def define(self, module: tool_pb2.Module, *, description: str = "") -> Answer:
        message = self._round(description or module.name)
        message.round.define.module.CopyFrom(module)
        return _answer(self._session.begin_round(message).result())

    def evaluate(
        self,
        target: str | tool_pb2.Module,
        function: str,
        argument: object,
        *,
        description: str = "",
        timeout_seconds: float = 0,
        repetitions: tool_pb2.Repetitions | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Answer:
        """`target` is a handle, or a module to define, evaluate and release in one round.

        `meanwhile` is called while the tool works, so it is not for a round whose time matters.
        """
        message = self._round(description)
        request = message.round.evaluate
        request.timeout_seconds = timeout_seconds
        if repetitions is not None:
            request.repetitions.CopyFrom(repetitions)
        if isinstance(target, str):
            request.handle = target
        else:
            request.module.CopyFrom(target)
        request.function = function
        values.encode_into(request.input, argument)
        reply = self._session.begin_round(message)
        if meanwhile:
            meanwhile()
        return _answer(reply.result())

    def release(self, handle: str) -> None:
        message = self._round("")
        message.round.release.handle = handle
        self._session.begin_round(message).result()

    def _round(self, description: str) -> Outgoing:
        return Outgoing(round=eval_pb2.Round(tool=self.label, description=description))


def _answer(reply: eval_pb2.Reply) -> Answer:
    response = reply.define if reply.HasField("define") else reply.evaluate
    failure = response.failure if response.HasField("failure") else None
    try:
        output = values.decode(reply.evaluate.output)
    except BadInput as error:
        output = None
        failure = tool_pb2.Failure(verdict=Verdict.ERROR.wire, stage="run", message=str(error))
    timings = {timing.name: list(timing.nanoseconds) for timing in response.timings}
    return Answer(reply.round_id, reply.nanoseconds, timings, failure, reply.define.handle, output)
