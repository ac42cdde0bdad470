"""What a run has to show: its events, stored and streamed in one order, and its outcome."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Mapping
from concurrent.futures import Executor, Future
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from diffbench.history.keys import key_of
from diffbench.history.recorder import Recorder, Result
from diffbench.history.store import Store
from diffbench.intermediary.feed import Feed
from diffbench.intermediary.ledger import Ledger
from diffbench.intermediary.patience import outage_seconds, remarking
from diffbench.intermediary.records import result_of
from diffbench.sdk import machine
from diffbench.sdk.errors import Outage
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import SEVERITY, Verdict
from diffbench.v1 import result_pb2 as pb
from diffbench.v1.eval_pb2 import Progress
from diffbench.v1.intermediary_pb2 import Event, RoundRecord, RunFinished, RunStarted
from diffbench.v1.value_pb2 import Struct

T = TypeVar("T")

# Often enough for a page that follows a campaign.
_COUNTERS_SECONDS = 1
# They are stored this often even with no progress, which tells a slow run from a dead one.
_PULSE_SECONDS = 10
# A result with no more is stored in about the time that the next request takes to reach its tool.
_BRIEF_SAMPLES = 1000
# Results that come faster than this share a transaction, which costs more than a small round.
_BATCH_SECONDS = 0.02
# Leaves room for the last attempt to connect, and for the writes of other runs.
_WRITE_SECONDS = 30


class Journal:
    _recorder: Recorder
    _pulse: asyncio.TimerHandle

    def __init__(self, store: Store, writer: Executor) -> None:
        """`writer` has one thread, which keeps the store's writes in order."""
        self.feed = Feed()
        # From then on, nothing that a tool or an eval does can change what is stored.
        self.is_decided = asyncio.Event()
        self._store = store
        self._writer = writer
        self._start = time.perf_counter_ns()
        # Each as it is stored, and as it is streamed.
        self._held: list[tuple[Event, Event]] = []
        self._results: list[Result] = []
        self._batch_until = 0.0
        self._batch_timer: asyncio.TimerHandle | None = None
        self._writes: deque[asyncio.Future[None]] = deque()
        self._has_given_up = False
        self._ledger = Ledger()
        self._counters: dict[int, Mapping[str, float]] = {}
        self._counting: Future[None] | None = None
        self._count_by = time.monotonic() + _PULSE_SECONDS
        self._outcomes = {pb.OUTCOME_SUCCESS}

    def note(self, outcome: pb.Outcome.ValueType) -> None:
        self._outcomes.add(outcome)

    async def start(self, started: RunStarted, options: Struct) -> None:
        """Adds the time, and the place if none is given. Raises BadInput if the store refuses."""
        started.started_at = datetime.now(UTC).isoformat()
        if not started.HasField("machine"):
            started.machine.CopyFrom(machine.describe())
        self._start = time.perf_counter_ns()
        adding = self._writer.submit(self._store.add_run, started, options)
        try:
            self._recorder = await self._stored(asyncio.wrap_future(adding))
        except (asyncio.CancelledError, Outage) as error:
            # The write goes on, and the run that it stores must not seem to be in progress.
            is_outage = isinstance(error, Outage)
            self.note(pb.OUTCOME_ERROR if is_outage else pb.OUTCOME_INTERRUPT)
            end = self._stamped(self._ending(str(error), is_outage))
            self._writer.submit(lambda: self._store.add_events(adding.result(), [end]))
            raise
        self._beat()
        self.feed.put(Event(started=started))

    async def add(self, event: Event) -> None:
        self._held.append((self._stamped(event), event))
        await self.flush()

    def hold(self, stored: RoundRecord, streamed: RoundRecord) -> None:
        """A round waits for its analysis, so that the two take one transaction."""
        event = self._stamped(Event(round=stored))
        stamp = event.elapsed_nanoseconds
        self._held.append((event, Event(elapsed_nanoseconds=stamp, round=streamed)))

    async def flush(self) -> None:
        """Waits until everything is stored."""
        self._submit()
        await self._settle()

    async def make_way(self) -> None:
        """Comes before a round, which no long write may disturb. A brief one is left to go on."""
        if self._held and self._held[-1][0].HasField("round"):
            await self.flush()

    async def analysis(self, analysis: pb.Analysis, round_: RoundRecord) -> None:
        if Verdict.from_wire(analysis.verdict).accuses:
            self.note(pb.OUTCOME_INVALID)
        # The store would refuse a bad one too, and the rest of its batch with it.
        key_of(decode_struct(analysis.benchmark.identifiers))
        await self._settle()
        event = self._stamped(Event(analysis=analysis))
        self._held.append((event, event))
        self._results.append(result_of(analysis, round_))
        if sum(len(timing.nanoseconds) for timing in round_.timings) > _BRIEF_SAMPLES:
            await self.flush()
        elif time.monotonic() < self._batch_until:
            # Late, so that the batch is stored between two rounds unless the next one is long.
            later = asyncio.get_running_loop().call_later
            self._batch_timer = self._batch_timer or later(2 * _BATCH_SECONDS, self._submit)
        elif self._results[1:]:
            await self.flush()
        else:
            self._submit()

    async def finding(self, finding: pb.Finding) -> None:
        self.note(pb.OUTCOME_INVALID)
        if self._ledger.add(finding):
            await self.add(Event(finding=finding))

    def progress(self, job: int, counters: Mapping[str, float]) -> None:
        """Not logged. The store has only the latest totals, and nobody waits for their write."""
        self._counters[job] = counters
        self._count_by = 0
        self.feed.put(self._stamped(Event(progress=Progress(counters=self._totals()))))

    async def finish(self, message: str, is_outage: bool = False) -> None:
        self._pulse.cancel()
        self.is_decided.set()
        await self.add(self._ending(message, is_outage))

    def _ending(self, message: str, is_outage: bool) -> Event:
        finished = RunFinished(
            outcome=min(self._outcomes, key=SEVERITY.index),
            message=message,
            outage=is_outage,
            counters=self._totals(),
            findings=self._ledger.findings,
        )
        return Event(finished=finished)

    def _beat(self) -> None:
        self._pulse = asyncio.get_running_loop().call_later(_COUNTERS_SECONDS, self._beat)
        # While the store is away, writes must not pile up.
        if time.monotonic() >= self._count_by and (not self._counting or self._counting.done()):
            self._count_by = time.monotonic() + _PULSE_SECONDS - _COUNTERS_SECONDS
            if self._results:
                # The counters must not tell of results that a kill would lose.
                self._submit()
            totals = self._totals()
            self._counting = self._writer.submit(self._store.set_counters, self._recorder, totals)

    def _totals(self) -> dict[str, float]:
        totals: Counter[str] = Counter()
        for counters in self._counters.values():
            totals.update(counters)
        return dict(totals)

    def _stamped(self, event: Event) -> Event:
        event.elapsed_nanoseconds = time.perf_counter_ns() - self._start
        return event

    def _submit(self) -> None:
        held, results, self._held, self._results = self._held, self._results, [], []
        if self._batch_timer:
            self._batch_timer.cancel()
            self._batch_timer = None
        if not held:
            return
        if results:
            self._batch_until = time.monotonic() + _BATCH_SECONDS

        def publish(write: asyncio.Future[None]) -> None:
            """A client hears of nothing that is not stored yet."""
            for _, streamed in () if write.exception() else held:
                self.feed.put(streamed)

        events = [stored for stored, _ in held]
        write = asyncio.wrap_future(
            self._writer.submit(self._store.add_events, self._recorder, events, *results)
        )
        write.add_done_callback(publish)
        self._writes.append(write)

    async def _settle(self) -> None:
        """Raises what a write raised, once."""
        while self._writes:
            await self._stored(self._writes.popleft())

    async def _stored(self, write: asyncio.Future[T]) -> T:
        """The store gives up by itself on a server that is gone, but not on one that is frozen."""
        if not write.done():
            limit = outage_seconds() + _WRITE_SECONDS
            # The run's end is still stored if the server thaws, but nobody waits for it again.
            if not self._has_given_up:
                with remarking(partial(self.feed.note, "Waiting for the store.")):
                    await asyncio.wait([write], timeout=limit)
            if not write.done():
                self._has_given_up = True
                raise Outage(f"cannot write to the store: no answer in {limit:g} s")
        return write.result()
