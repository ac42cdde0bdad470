"""Reads a log in either of GradBench's formats as a finished run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from diffbench.intermediary import records
from diffbench.intermediary.bridge import json_text, reading
from diffbench.intermediary.bridge.json_text import Garbled
from diffbench.sdk.verdicts import SEVERITY, Verdict, outcome_of
from diffbench.v1 import result_pb2 as pb
from diffbench.v1.intermediary_pb2 import Event, ListResultsResponse, RoundRecord, RunFinished
from diffbench.v1.tool_pb2 import Failure, Timing


class _Elapsed(msgspec.Struct):
    nanoseconds: reading.Nanoseconds


class _Entry(msgspec.Struct):
    """A line of the current format, or a round of the original one."""

    message: Any = None
    response: Any = None
    analysis: Any = None
    elapsed: _Elapsed | None = None
    nanoseconds: reading.Nanoseconds = 0


@dataclass
class OldRun:
    # Each is empty until the log names it, unless the user has.
    eval: str = ""
    tool: str = ""
    # The rounds and analyses, and the closing event.
    events: list[Event] = field(default_factory=list)
    results: list[ListResultsResponse] = field(default_factory=list)


def read_log(lines: Iterator[str], tool: str) -> OldRun:
    """Raises Garbled, with the place. A log may take gigabytes, so no line is kept."""
    reader = _Reader(OldRun(tool=tool))
    for number, line in enumerate(lines, 1):
        if reader.is_unused and line.lstrip().startswith("["):
            for turn, entry in enumerate(json_text.parse(line + "".join(lines)), 1):
                with _at(f"round {turn}"):
                    reader.take(reading.typed(entry, _Entry))
        elif not line.isspace():
            with _at(f"line {number}"):
                reader.take(reading.typed(json_text.parse(line), _Entry))
    return reader.finish()


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except Garbled as error:
        raise Garbled(f"{place}: {error}") from None


class _Reader:
    def __init__(self, run: OldRun) -> None:
        self.is_unused = True
        self._run = run
        self._now = self._asked_at = 0
        self._asked: reading.Start | reading.Define | reading.Evaluate | None = None
        self._evaluated: dict[reading.Id, tuple[reading.Evaluate, RoundRecord]] = {}
        self._outcomes = {pb.OUTCOME_SUCCESS}
        self._owes_end = False

    def take(self, entry: _Entry) -> None:
        self.is_unused = False
        if entry.message is entry.response is None:
            raise Garbled(
                "neither a message nor a response; give a log of GradBench's, or one that was "
                "written with --log-format current"
            )
        if entry.elapsed:
            self._now = round(entry.elapsed.nanoseconds)
        if entry.message is not None:
            self._take_message(reading.read_message(entry.message))
        self._now += round(entry.nanoseconds)
        if entry.response is not None and self._asked:
            self._take_response(self._asked, reading.read_response(entry.response, self._asked.id))
            self._asked = None
        if entry.analysis is not None:
            self._take_message(reading.read_message(entry.analysis))

    def finish(self) -> OldRun:
        if not self._run.events:
            raise Garbled("it holds no rounds")
        finished = RunFinished(outcome=min(self._outcomes, key=SEVERITY.index))
        if self._asked:
            # A log does not tell a timeout from a death.
            finished.outcome = pb.OUTCOME_ERROR
            finished.message = f"message {self._asked.id!r} got no answer"
        elif self._owes_end:
            finished.outcome = pb.OUTCOME_ERROR
            finished.message = reading.NO_END
        self._run.events.append(Event(elapsed_nanoseconds=self._now, finished=finished))
        return self._run

    def _take_message(self, message: reading.Message) -> None:
        match message:
            case reading.Start() | reading.Define() | reading.Evaluate():
                self._asked, self._asked_at = message, self._now
            case reading.Analysis():
                self._analyse(message)
            case reading.End(validations):
                self._owes_end = False
                for analysis in validations:
                    self._analyse(analysis)

    def _take_response(
        self, asked: reading.Start | reading.Define | reading.Evaluate, response: reading.Response
    ) -> None:
        run = self._run
        if isinstance(asked, reading.Start):
            run.tool = run.tool or response.tool or ""
            return
        run.eval = run.eval or asked.module
        record = RoundRecord(
            id=len(run.events) + 1,
            tool=run.tool,
            module=asked.module,
            nanoseconds=self._now - self._asked_at,
            timings=[Timing(name=name, nanoseconds=ns) for name, ns in response.samples.items()],
        )
        verdict = Verdict.UNSUPPORTED
        if isinstance(asked, reading.Evaluate):
            verdict = Verdict.ERROR
            record.function, record.description = asked.function, asked.description or ""
            self._evaluated[asked.id] = asked, record
            self._owes_end |= asked.is_original
        if refusal := response.refusal:
            record.failure.CopyFrom(Failure(verdict=verdict.wire, message=refusal))
            self._outcomes.add(outcome_of(record))
        run.events.append(Event(elapsed_nanoseconds=self._now, round=records.compact(record)))

    def _analyse(self, said: reading.Analysis) -> None:
        if said.of not in self._evaluated:
            return
        evaluate, record = self._evaluated.pop(said.of)
        analysis = pb.Analysis(
            round_id=record.id,
            benchmark=evaluate.case(),
            verdict=said.verdict.wire,
            message=said.error or "",
        )
        if not said.valid:
            self._outcomes.add(pb.OUTCOME_INVALID)
        self._run.events.append(Event(elapsed_nanoseconds=self._now, analysis=analysis))
        self._run.results.append(records.result_of(analysis, record))
