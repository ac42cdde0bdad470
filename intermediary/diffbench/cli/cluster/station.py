"""A worker's part: one local bench with one driven run, which outlive the tasks that feed them.

The run has a job for each of the worker's threads. So a job keeps its rules, time shares and
coverage from range to range, as it does from model to model in a local campaign.
"""

import asyncio
import math
import os
import queue
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from distributed import Worker, get_worker

from diffbench.cli.cluster.board import TICK_SECONDS, TOPIC, Board, Bulletin, Plan, builds
from diffbench.cli.grammar.common import MOST_JOBS
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.client import Run
from diffbench.sdk.errors import BadInput, BenchFailure, first_line
from diffbench.sdk.values import encode_struct
from diffbench.v1.intermediary_pb2 import Event, RunStarted
from diffbench.v1.value_pb2 import Struct

# A client that is silent for this long was killed. If it was only suspended, its next task starts
# the bench again.
_LEASE_SECONDS = 20

_stations: dict[str, "_Station"] = {}
_opening = threading.Lock()


async def prepare(plan: Plan, dask_worker: Worker) -> bytes:
    """Starts the bench, and returns its RunStarted."""
    station = await asyncio.to_thread(_open, plan, dask_worker)
    return station.started.result().SerializeToString()


async def admit(plan: Plan, dask_worker: Worker) -> None:
    """From now on, the scheduler may send this worker the campaign's tasks."""
    await dask_worker.set_resources(**{plan.id: _jobs(dask_worker)})


def run_range(plan: Plan, expected_builds: str, key: str, seeds: range, seconds: float) -> None:
    """The task. What comes of it is published as it happens, so that none dies with the worker."""
    station = _open(plan, get_worker())
    if (found := builds(station.started.result())) != expected_builds:
        raise BenchFailure(f"the worker now has {found}, not {expected_builds}")
    station.run_range(key, seeds, seconds)


def _open(plan: Plan, worker: Worker) -> "_Station":
    with _opening:
        if not (station := _stations.get(plan.id)):
            station = _stations[plan.id] = _Station(plan, worker)
            threading.Thread(target=station.keep, daemon=True).start()
    station.started.result()
    return station


def _jobs(worker: Worker) -> int:
    return min(worker.state.nthreads, MOST_JOBS)


class _Station:
    _run: Run

    def __init__(self, plan: Plan, worker: Worker) -> None:
        self.started: Future[RunStarted] = Future()
        self._plan = plan
        self._worker = worker
        self._board = Board(worker.client, plan)
        self._names = [uuid.uuid4().hex for _ in range(_jobs(worker))]
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        for job in range(len(self._names)):
            self._idle.put(job)
        # The task that each busy job works for.
        self._tasks: dict[int, str] = {}
        self._changed = threading.Condition()
        # None while the run lasts, and then empty unless it failed.
        self._ending: str | None = None
        self._deadline = math.inf
        self._batches = 0

    def run_range(self, key: str, seeds: range, seconds: float) -> None:
        """`seconds` were left when the task was made, which for a repeated one was a while ago."""
        now = time.monotonic()
        self._deadline = min(self._deadline, now + seconds)
        left = self._deadline - now if self._deadline < math.inf else None
        job = self._idle.get()
        try:
            self._tasks[job] = key
            order = {"range": [seeds.start, seeds.stop], "seconds": left}
            self._notify(job, [encode_struct(order)])
            with self._changed:
                self._changed.wait_for(lambda: job not in self._tasks or self._ending is not None)
            if job in self._tasks and self._ending:
                raise BenchFailure(self._ending)
        finally:
            self._idle.put(job)

    def keep(self) -> None:
        """Holds the bench open for as long as the campaign lasts."""
        plan = self._plan
        # It gets no findings. Dask removes the folder, even that of a worker which was killed.
        scratch = str(Path(self._worker.local_directory, "diffbench.db"))
        # Dask's nanny sets this for the worker, which has read it by now. In the bench, it would
        # have malloc hand freed memory back at once, and fault it in again for the next model.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        try:
            bulletins = self._bulletins()
            bulletin = next(bulletins, None)
            if not bulletin:
                raise BenchFailure("the campaign is over")
            with local_bench([plan.eval] * len(self._names), plan.tools, database=scratch) as bench:
                limit = plan.timeout_seconds
                self._run = bench.run(
                    plan.eval, plan.tools, plan.options, timeout_seconds=limit, driven=True
                )
                events = iter(self._run)
                started = next(events).started
                threading.Thread(target=self._publish, args=[events], daemon=True).start()
                self._heed(bulletin)
                self.started.set_result(started)
                for bulletin in bulletins:
                    self._heed(bulletin)
                self._end("the client has gone")
        except Exception as error:
            self._end(first_line(error))
            if not self.started.done():
                # A new one, since Dask cannot pickle the gRPC error that may be behind it.
                self.started.set_exception(BenchFailure(first_line(error)))

    def _bulletins(self) -> Iterator[Bulletin]:
        tick, repeats = -1, 0
        while not self._ending and (bulletin := self._board.bulletin()):
            tick, repeats = bulletin.tick, repeats + 1 if bulletin.tick == tick else 0
            if repeats * TICK_SECONDS > _LEASE_SECONDS:
                return
            yield bulletin
            time.sleep(TICK_SECONDS)

    def _heed(self, bulletin: Bulletin) -> None:
        if bulletin.stopping:
            self._run.stop()
        news = self._board.lessons(range(self._batches, bulletin.batches))
        lessons = [(origin, Struct.FromString(notice)) for origin, notice in news]
        self._batches = bulletin.batches
        for job, name in enumerate(self._names):
            if notices := [notice for origin, notice in lessons if origin != name]:
                self._notify(job, notices)

    def _notify(self, job: int, notices: list[Struct]) -> None:
        # The run has ended, and its last event says why.
        with suppress(BadInput):
            self._run.notify(job, notices)

    def _publish(self, events: Iterator[Event]) -> None:
        try:
            for event in events:
                if event.WhichOneof("kind") in ("finding", "notice", "report"):
                    sender = self._plan.id, self._tasks.get(event.job), self._names[event.job]
                    self._worker.log_event(TOPIC, (*sender, event.SerializeToString()))
                if event.HasField("report"):
                    with self._changed:
                        self._tasks.pop(event.job, None)
                        self._changed.notify_all()
            self._end(self._run.wait().message)
        except Exception as error:
            self._end(first_line(error))

    def _end(self, failure: str) -> None:
        """After a failure, the next task gets a new bench. After a stop, it gets nothing done."""
        with _opening:
            if failure and _stations.get(self._plan.id) is self:
                del _stations[self._plan.id]
        with self._changed:
            self._ending = self._ending or failure
            self._changed.notify_all()
