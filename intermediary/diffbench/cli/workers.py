"""Runs CPU-bound tasks, each in a new process, and leaves no process behind."""

import gc
import multiprocessing
import os
import signal
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.sharedctypes import RawArray, RawValue
from typing import Any, Generic, NamedTuple, TypeVar

from diffbench.sdk.errors import BadInput, BenchFailure

T = TypeVar("T")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_TICK_SECONDS = 0.2
# At Python's own 700 objects, the collector walks a growing graph again and again. That took a
# tenth of the time at 10,000 nodes, and found nothing.
COLLECTOR_THRESHOLD = 200_000


class Link:
    """A task's view of the command. Both methods are cheap enough to call for every model."""

    def __init__(self, stops: Any, progress: Any, slot: int) -> None:
        self._stops, self._progress, self._slot = stops, progress, slot
        self._command = os.getpid()

    def stopping(self) -> bool:
        """Whether the command was interrupted or killed. The task should return what it has."""
        return self._stops.value > 0 or os.getppid() != self._command

    def report(self, amount: float) -> None:
        """How much the task has done so far."""
        self._progress[self._slot] = amount


class Finished(NamedTuple, Generic[T]):
    results: dict[int, T]  # by the task's position; one that never started has none
    interrupted: bool


def run_tasks(
    tasks: Sequence[Callable[[Link], T]], jobs: int, show: Callable[[float], None]
) -> Finished[T]:
    """`show` gets the sum of the tasks' reports, a few times a second.

    Ctrl-C asks the tasks to stop. A second one kills them, and raises KeyboardInterrupt.
    """
    # The children must be this process's own, for `Link.stopping` to notice its death.
    context = multiprocessing.get_context("fork")
    stops, progress = RawValue("i"), RawArray("d", len(tasks))
    waiting, results = deque(enumerate(tasks)), {}
    running: dict[Any, tuple[int, multiprocessing.process.BaseProcess]] = {}
    with _counting_stops(stops):
        try:
            while running or (waiting and not stops.value):
                while waiting and len(running) < jobs and not stops.value:
                    slot, task = waiting.popleft()
                    reader, writer = context.Pipe(duplex=False)
                    arguments = (task, Link(stops, progress, slot), writer, [*running, reader])
                    process = context.Process(target=_work, args=arguments)
                    process.start()
                    running[reader] = slot, process
                    writer.close()
                for ready in wait(list(running), _TICK_SECONDS):
                    results[running[ready][0]] = _collect(ready, running[ready][1])
                    del running[ready]
                if stops.value > 1:
                    raise KeyboardInterrupt
                show(sum(progress))
        finally:
            for _, child in running.values():
                child.kill()
                child.join()
    return Finished(dict(sorted(results.items())), stops.value > 0)


@contextmanager
def _counting_stops(stops: Any) -> Iterator[None]:
    command = os.getpid()

    def count(number: int, frame: object) -> None:
        # A terminal signals the whole group, and the children inherit this handler.
        if os.getpid() == command:
            stops.value += 1

    previous = {number: signal.signal(number, count) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _work(
    task: Callable[[Link], object], link: Link, writer: Connection, readers: Sequence[Connection]
) -> None:
    # With a reader open here, sending to a command that was killed would block for ever.
    for reader in readers:
        reader.close()
    gc.set_threshold(COLLECTOR_THRESHOLD)
    try:
        answer = task(link)
    except (OSError, BadInput, BenchFailure) as error:
        answer = error
    except Exception as error:
        traceback.print_exc()
        answer = BenchFailure(f"a job failed: {error!r}")
    with suppress(BrokenPipeError):
        writer.send(answer)


def _collect(reader: Any, process: multiprocessing.process.BaseProcess) -> Any:
    try:
        answer = reader.recv()
    except (EOFError, OSError):
        process.join()
        code = process.exitcode or 0
        cause = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        answer = BenchFailure(f"a job {cause}")
    reader.close()
    process.join()
    if isinstance(answer, Exception):
        raise answer
    return answer
