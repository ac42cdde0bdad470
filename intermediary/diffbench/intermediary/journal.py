"""What a run has to show: its events, stored and streamed in one order, and its outcome."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from sqlalchemy.exc import DBAPIError

from diffbench.history.store import Result, Store
from diffbench.intermediary.ledger import Ledger
from diffbench.sdk.errors import BenchFailure, first_line
from diffbench.sdk.identity import tool_identifiers
from diffbench.sdk.values import encode_struct
from diffbench.sdk.verdicts import SEVERITY, Verdict
from diffbench.v1 import result_pb2 as pb
from diffbench.v1.eval_pb2 import Progress
from diffbench.v1.intermediary_pb2 import Event, RoundRecord, RunFinished, RunStarted
from diffbench.v1.value_pb2 import Struct


class Journal:
    def __init__(self, run_id: str, store: Store, writer: Executor) -> None:
        """`writer` has one thread, which keeps the store's writes in order."""
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        self._run_id = run_id
        self._store = store
        self._writer = writer
        self._start = time.perf_counter_ns()
        self._position = 0
        # Each as it is stored, and as it is streamed.
        self._held: list[tuple[Event, Event]] = []
        self._ledger = Ledger()
        self._counters: dict[int, Mapping[str, float]] = {}
        self._outcomes = {pb.OUTCOME_SUCCESS}

    def note(self, outcome: pb.Outcome.ValueType) -> None:
        self._outcomes.add(outcome)

    async def start(self, started: RunStarted, eval_id: str, options: Struct) -> None:
        self._start = time.perf_counter_ns()
        await self._write(self._store.add_run, started, eval_id, options)
        await self.add(Event(started=started))

    async def add(self, event: Event, result: Result | None = None) -> None:
        self._held.append((self._stamped(event), event))
        await self.flush(result)

    def hold(self, stored: RoundRecord, streamed: RoundRecord) -> None:
        """A round waits for its analysis, so that the two take one transaction."""
        event = self._stamped(Event(round=stored))
        stamp = event.elapsed_nanoseconds
        self._held.append((event, Event(elapsed_nanoseconds=stamp, round=streamed)))

    async def flush(self, result: Result | None = None) -> None:
        """A client hears of nothing that is not stored yet."""
        held, self._held = self._held, []
        if not held:
            return
        first, self._position = self._position + 1, self._position + len(held)
        events = [stored for stored, _ in held]
        await self._write(self._store.add_events, self._run_id, first, events, result)
        for _, streamed in held:
            self.events.put_nowait(streamed)

    async def analysis(
        self, analysis: pb.Analysis, round_: RoundRecord, tool: pb.Participant
    ) -> None:
        if Verdict.from_wire(analysis.verdict).accuses:
            self.note(pb.OUTCOME_INVALID)
        result = Result(
            benchmark=analysis.benchmark,
            tool=tool.label,
            tool_version=tool.description.version,
            verdict=analysis.verdict,
            message=analysis.message,
            nanoseconds=round_.nanoseconds,
            timings=round_.timings,
            peak_memory_bytes=round_.peak_memory_bytes,
        )
        result.benchmark.identifiers.MergeFrom(encode_struct(tool_identifiers(tool)))
        await self.add(Event(analysis=analysis), result)

    async def finding(self, finding: pb.Finding) -> None:
        self.note(pb.OUTCOME_INVALID)
        if self._ledger.add(finding):
            await self.add(Event(finding=finding))

    def progress(self, job: int, counters: Mapping[str, float]) -> None:
        """Streamed but not stored: the last totals are in the closing event."""
        self._counters[job] = counters
        self.events.put_nowait(self._stamped(Event(progress=Progress(counters=self._totals()))))

    async def finish(self, message: str) -> None:
        finished = RunFinished(
            outcome=min(self._outcomes, key=SEVERITY.index),
            message=message,
            counters=self._totals(),
            findings=self._ledger.findings,
        )
        await self.add(Event(finished=finished))

    def _totals(self) -> dict[str, float]:
        totals: Counter[str] = Counter()
        for counters in self._counters.values():
            totals.update(counters)
        return dict(totals)

    def _stamped(self, event: Event) -> Event:
        event.elapsed_nanoseconds = time.perf_counter_ns() - self._start
        return event

    async def _write(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            await asyncio.shield(asyncio.wrap_future(self._writer.submit(write, *arguments)))
        except DBAPIError as error:
            cause = first_line(error.orig or error)
            raise BenchFailure(f"cannot write to the store: {cause}") from None
