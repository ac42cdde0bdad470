"""Connects to a bench, and follows its runs."""

from __future__ import annotations

import signal
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from diffbench.cli.event_log import Log, event_log
from diffbench.cli.output import note
from diffbench.intermediary.launcher import starting_bench
from diffbench.sdk.errors import BadInput, BenchFailure

if TYPE_CHECKING:
    from diffbench.sdk.client import Client, Run
    from diffbench.v1.intermediary_pb2 import Event, RunFinished

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def starting(
    arguments: Namespace, evals: Sequence[str], tools: Sequence[str]
) -> Iterator[tuple[Client, Callable[[], object]]]:
    """A client, and a function that waits until the evals and tools are ready too."""
    if arguments.remote:
        from diffbench.sdk.client import Client

        with Client(arguments.remote) as client:
            yield client, lambda: None
        return
    dialect = getattr(arguments, "dialect", "current")
    with starting_bench(evals, tools, arguments.db, dialect) as bench:
        yield bench


@contextmanager
def connect(
    arguments: Namespace, evals: Sequence[str] = (), tools: Sequence[str] = ()
) -> Iterator[Client]:
    with starting(arguments, evals, tools) as (client, wait_until_ready):
        wait_until_ready()
        yield client


class Follower:
    """Starts runs and yields their events. The first Ctrl-C lets a run hand in what it has."""

    def __init__(
        self,
        client: Client,
        arguments: Namespace,
        log: Log,
        wait_until_ready: Callable[[], object],
    ) -> None:
        self.client = client
        self.interrupted = False
        self._terms = {"timeout_seconds": arguments.timeout, "label": arguments.label}
        self._log = log
        self._wait_until_ready = wait_until_ready
        self._run: Run | None = None

    @property
    def run_id(self) -> str:
        return self._run.id if self._run else ""

    @property
    def finished(self) -> RunFinished:
        """The last run's closing event."""
        assert self._run
        return self._run.wait()

    def events(
        self,
        eval_name: str,
        tools: Sequence[str],
        options: Mapping[str, object],
        jobs: int = 0,
        whole_rounds: bool = False,
    ) -> Iterator[Event]:
        self._wait_until_ready()
        run = self.client.run(
            eval_name,
            tools,
            options,
            jobs=jobs,
            whole_rounds=whole_rounds,
            on_note=note,
            **self._terms,
        )
        yield from self.follow(run, run.stop)

    def follow(self, run: Run, stop: Callable[[], None]) -> Iterator[Event]:
        self._run = run
        try:
            for event in run:
                if event.HasField("started"):
                    _on_stop_signals(lambda *signal_and_frame: self._interrupt(stop))
                if not event.HasField("progress"):
                    self._log(event)
                yield event
        finally:
            _on_stop_signals(signal.default_int_handler)

    def raise_if_failed(self) -> None:
        if self.finished.message:
            raise BenchFailure(self.finished.message)

    def _interrupt(self, stop: Callable[[], None]) -> None:
        self.interrupted = True
        _on_stop_signals(signal.default_int_handler)
        # The handler may have interrupted gRPC while it held a lock that the call needs.
        threading.Thread(target=_ask_to_stop, args=[stop], daemon=True).start()


def _ask_to_stop(stop: Callable[[], None]) -> None:
    # Ctrl-C also ends whatever reads our output, such as `tee`.
    with suppress(BrokenPipeError):
        note("Stopping. Press Ctrl-C again to leave at once.")
    with suppress(BadInput, BenchFailure, ValueError):
        stop()


def _on_stop_signals(handler: signal._HANDLER) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)


@contextmanager
def following(
    arguments: Namespace, evals: Sequence[str], tools: Sequence[str]
) -> Iterator[Follower]:
    """The block begins while the tools still start, so that its uploads overlap with that."""
    with starting(arguments, evals, tools) as (client, wait), event_log(arguments.log) as log:
        yield Follower(client, arguments, log, wait)
