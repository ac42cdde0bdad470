"""The client's part: keeps a task out for each job, and makes one run of what the workers publish.

Dask places the tasks, and runs again those that fail or whose worker is lost.
"""

import itertools
import math
import queue
import time
import uuid
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed import Client, Future

from diffbench.cli.bench import Follower, following
from diffbench.cli.cluster import station
from diffbench.cli.cluster.board import TICK_SECONDS, TOPIC, Board, Bulletin, Lesson, Plan, builds
from diffbench.cli.cluster.connection import connected
from diffbench.cli.cluster.ranges import Untested
from diffbench.cli.cluster.roster import Roster
from diffbench.cli.output import note
from diffbench.cli.tested import joined
from diffbench.graphs.recipe import DEFAULT_SECONDS
from diffbench.sdk.errors import BadInput, BenchFailure, encodable, first_line
from diffbench.sdk.values import decode_struct, encode_struct
from diffbench.v1 import result_pb2
from diffbench.v1.eval_pb2 import Progress
from diffbench.v1.intermediary_pb2 import Event, RunFinished, RunStarted

_RETRIES = 2


@dataclass
class _Task:
    future: Future[None]
    # Emptied by the first report. Dask repeats a task whose worker is lost just after that.
    seeds: range
    # For each job that has had a go at it, how often it met each finding.
    sightings: defaultdict[str, Counter[tuple[str, str]]] = field(
        default_factory=lambda: defaultdict(Counter)
    )

    def is_news(self, job: str, finding: result_pb2.Finding) -> bool:
        """Whether a sighting adds to those of the attempts that were lost."""
        key = finding.tool, finding.id
        most = max((met[key] for met in self.sightings.values()), default=0)
        self.sightings[job][key] += 1
        return self.sightings[job][key] > most


@contextmanager
def on_cluster(
    arguments: Namespace, eval_name: str, tools: Sequence[str], options: Mapping[str, object]
) -> Iterator[tuple[Follower, Iterator[Event]]]:
    """A bench that only stores, and the events of a run on the workers of `arguments.scheduler`."""
    plan = Plan(f"diffbench-{uuid.uuid4().hex}", eval_name, tools, options, arguments.timeout)
    seconds = arguments.seconds or (math.inf if arguments.count else DEFAULT_SECONDS)
    with connected(arguments.scheduler, plan) as client:
        campaign = _Campaign(client, plan, seconds, arguments.count)
        # The workers' benches take longer to start than this one, so they go first.
        campaign.summon()
        with following(arguments, [], []) as bench:
            started = campaign.start()
            started.label = encodable(arguments.label)
            run = bench.client.record(started, options, campaign.events())
            yield bench, bench.follow(run, campaign.stop)


class _Campaign:
    def __init__(self, client: Client, plan: Plan, seconds: float, count: int | None) -> None:
        self._client = client
        self._address = client.scheduler.address
        self._plan = plan
        self._seconds = seconds
        self._deadline = math.inf
        self._board = Board(client, plan)
        # Other threads leave their calls here, and one thread makes them all.
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._roster = Roster(client, plan, partial(self._inbox.put, self._hurry))
        self._untested = Untested(count)
        self._tested: list[range] = []
        self._tasks: dict[str, _Task] = {}
        self._numbers = itertools.count()
        self._totals: Counter[str] = Counter()
        self._lessons: list[Lesson] = []
        self._batches = 0
        self._events: list[Event] = []
        self._next_tick = 0.0
        self._wipeouts = 0
        self._stopping = self._exhausted = self._waiting = False
        client.subscribe_topic(TOPIC, lambda news: self._inbox.put(partial(self._hear, *news[1])))

    def summon(self) -> None:
        """Has the workers start their benches, and does not wait for them."""
        self._step()

    def start(self) -> RunStarted:
        """Waits for the first worker. The campaign's time counts from then."""
        while not self._roster.jobs:
            self._step()
        self._deadline = time.monotonic() + self._seconds
        started = RunStarted()
        started.CopyFrom(self._first)
        started.jobs = self._roster.threads
        # The first worker is not always the same one, so the run is filed under the store's bench.
        started.ClearField("machine")
        return started

    def stop(self) -> None:
        """Asks the workers to hand in what they have. Any thread may call it."""
        self._stopping = True
        self._inbox.put(self._hurry)

    def events(self) -> Iterator[Event]:
        """Those that follow `started`."""
        failure = ""
        try:
            while self._tasks or self._has_work():
                self._step()
                yield from self._take_events()
        except BenchFailure as error:
            failure = str(error)
        yield from self._take_events()
        yield Event(progress=Progress(counters=self._totals))
        tested = [[seeds.start, seeds.stop, seeds.step] for seeds in joined(self._tested)]
        yield Event(report=encode_struct({"tested": tested}))
        outcome = result_pb2.OUTCOME_INTERRUPT if self._stopping else result_pb2.OUTCOME_SUCCESS
        outcome = result_pb2.OUTCOME_ERROR if failure else outcome
        yield Event(finished=RunFinished(outcome=outcome, message=failure))

    @property
    def _first(self) -> RunStarted:
        assert self._roster.started
        return self._roster.started

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _has_work(self) -> bool:
        is_over = self._stopping or self._exhausted or time.monotonic() > self._deadline
        return not is_over and self._untested.count > 0

    def _step(self) -> None:
        try:
            jobs = sum(self._roster.jobs.values())
            while len(self._tasks) < jobs and self._has_work():
                self._submit(self._untested.take(jobs))
            with suppress(queue.Empty):
                self._inbox.get(timeout=max(self._next_tick - time.monotonic(), 0))()
            if time.monotonic() >= self._next_tick:
                self._tick()
        except (BadInput, BenchFailure):
            raise
        except Exception as error:
            # A Dask client that has lost its scheduler raises errors of many types.
            if isinstance(error, OSError) or self._client.status != "running":
                raise self._scheduler_lost() from None
            raise BenchFailure(f"{type(error).__name__}: {first_line(error)}") from error

    def _scheduler_lost(self) -> BenchFailure:
        return BenchFailure(f"lost the Dask scheduler at {self._address}")

    def _hurry(self) -> None:
        self._next_tick = 0

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + TICK_SECONDS
        if self._lessons:
            self._board.post_lessons(self._batches, self._lessons)
            self._lessons, self._batches = [], self._batches + 1
        self._board.post(Bulletin(next(self._numbers), self._stopping, self._batches))
        earlier = self._roster.jobs
        self._roster.update()
        if self._tasks and earlier.keys().isdisjoint(self._roster.jobs):
            self._recall()
        was_waiting, self._waiting = self._waiting, not self._roster.threads
        if self._waiting and not was_waiting:
            note(f"Waiting for a worker to join the Dask scheduler at {self._address}")
        self._tested = joined(self._tested)
        self._events.append(Event(progress=Progress(counters=self._totals)))

    def _submit(self, seeds: range) -> None:
        key = f"{self._plan.id}-{next(self._numbers)}"
        left = self._deadline - time.monotonic()
        work = partial(station.run_range, self._plan, builds(self._first), key, seeds, left)
        future = self._client.submit(work, key=key, retries=_RETRIES, resources={self._plan.id: 1})
        self._tasks[key] = _Task(future, seeds)
        future.add_done_callback(lambda _: self._inbox.put(partial(self._close, key)))

    def _recall(self) -> None:
        """Dask does not offer a task that has no worker left to one that is admitted afterwards."""
        tasks, self._tasks = self._tasks.values(), {}
        self._client.cancel([task.future for task in tasks])
        for task in tasks:
            self._untested.put_back(task.seeds)
        self._wipeouts += 1
        if self._wipeouts > _RETRIES:
            raise BenchFailure(f"every worker was lost {self._wipeouts} times, with no seed tested")

    def _close(self, key: str) -> None:
        if not (task := self._tasks.pop(key, None)):
            return
        if task.future.cancelled():
            raise self._scheduler_lost()
        if task.seeds and task.future.status == "error":
            cause = first_line(task.future.exception())
            seeds = f"seeds {task.seeds[0]} to {task.seeds[-1]}"
            raise BenchFailure(f"the task for {seeds} failed each time that it was tried: {cause}")
        self._untested.put_back(task.seeds)

    def _hear(self, campaign: str, key: str, job: str, serialized: bytes) -> None:
        if campaign != self._plan.id:
            return
        event, task = Event.FromString(serialized), self._tasks.get(key)
        if event.HasField("notice"):
            self._lessons.append((job, event.notice.SerializeToString()))
        elif event.HasField("finding"):
            if task and not task.is_news(job, event.finding):
                event.finding.count = 0
            self._events.append(Event(finding=event.finding))
        elif task and task.seeds:
            self._credit(task, decode_struct(event.report))

    def _credit(self, task: _Task, report: dict[str, Any]) -> None:
        (tested,) = itertools.starmap(range, report["tested"])
        self._tested.append(tested)
        self._untested.put_back(task.seeds[len(tested) :])
        task.seeds = range(0)
        self._totals.update(report["counters"])
        self._exhausted |= report["exhausted"]
        self._wipeouts = 0
