"""Writes and reads runs. Each write is one transaction, so a kill loses nothing finished."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from diffbench.history import moments, tables
from diffbench.history.database import is_outage, open_database
from diffbench.history.keys import Grouping, Rules
from diffbench.history.recorder import Recorder, Result
from diffbench.sdk.errors import BadInput, BenchFailure, NotFound, Outage, first_line
from diffbench.sdk.values import encode_struct
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.history_pb2 import Machine
from diffbench.v1.intermediary_pb2 import Event, RoundRecord, RunStarted, StoredRun
from diffbench.v1.result_pb2 import BenchmarkCase, Finding, Outcome
from diffbench.v1.value_pb2 import Struct

_RETRY_SECONDS = 0.2


class Store:
    """Any thread may use it. A reader takes no lock, and waits for no writer."""

    def __init__(self, location: str, outage_seconds: float = 0) -> None:
        """A run's write waits `outage_seconds` for a server that has gone away."""
        self._engine = open_database(location)
        self._grouping = Grouping()
        self._outage_seconds = outage_seconds
        self._away_since: float | None = None
        # A thread reads and renders inside this, which an intermediary makes wait while it times a
        # round. With `is_handed=True`, it carries on the work of a thread that is inside already.
        self.turn: Callable[..., AbstractContextManager[None]] = lambda **_: nullcontext()

    @property
    def identity(self) -> str:
        """The same however its location was spelled. It holds no password."""
        url = self._engine.url
        return os.path.realpath(url.database or "") if self._engine.name == "sqlite" else str(url)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Each statement sees what was committed when it began."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise _failure("read", error) from None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
                connection.commit()
        except DBAPIError as error:
            raise _failure("write to", error) from None

    def add_run(self, started: RunStarted, options: Struct) -> Recorder:
        """Also stores the first event. One thread at a time may use what it returns."""
        recorder = Recorder(started)
        self._record(recorder, lambda connection: recorder.begin(connection, options))
        return recorder

    def add_events(self, run: Recorder, events: Sequence[Event], *results: Result) -> None:
        self._record(run, lambda connection: run.add(connection, events, results))

    def _record(self, run: Recorder, write: Callable[[Connection], object]) -> None:
        """Writes exactly once. A commit whose answer was lost may have taken effect."""
        before, sent = run.mark, None
        while True:
            try:
                with self._engine.connect() as connection:
                    if sent and run.is_stored(connection, sent):
                        run.mark = sent
                    else:
                        run.mark = before
                        write(connection)
                        sent = run.mark
                        connection.commit()
                self._away_since = None
                return
            except DBAPIError as error:
                # The lost commit may also land between our look and our write.
                is_overtaken = sent and isinstance(error, IntegrityError)
                if not ((is_overtaken or is_outage(error)) and self._may_wait()):
                    raise _failure("write to", error) from None
            time.sleep(_RETRY_SECONDS)

    def _may_wait(self) -> bool:
        """All runs share one wait, since their writes queue behind one another."""
        self._away_since = self._away_since or time.monotonic()
        return time.monotonic() < self._away_since + self._outage_seconds

    def set_counters(self, run: Recorder, counters: Mapping[str, float]) -> None:
        with self.writing() as connection:
            run.count(connection, counters)
        self._away_since = None

    def grouping(self) -> Grouping:
        """The present rules. They are applied once to each stored series, and never stored."""
        series, known = tables.series, self._grouping
        with self.reading() as connection:
            rows = connection.execute(select(tables.rules)).all()
            defaults = {row.name: row.default_value for row in rows if not row.dropped}
            rules = Rules(defaults, frozenset(row.name for row in rows if row.dropped))
            if rules != known.rules:
                known = Grouping(rules)
            if not rules or connection.scalar(select(func.count(series.c.id))) == len(known.keys):
                return known
            stored = connection.execute(select(*series.c["id", "machine", "identifiers"]))
            keys = {
                key: known.keys.get(key) or rules.keys(identifiers, machine)
                for key, machine, identifiers in stored
            }
        members = defaultdict(list)
        for key, regrouped in keys.items():
            members[regrouped.series].append(key)
        self._grouping = known = Grouping(rules, keys, dict(members))
        return known

    def machines(self) -> dict[str, Machine]:
        """By ID, the most recently used first."""
        machines, runs = tables.machines, tables.runs
        latest = select(func.max(runs.c.started_at)).where(runs.c.machine == machines.c.id)
        query = select(machines).order_by(latest.scalar_subquery().desc().nulls_last())
        with self.reading() as connection:
            found = {key: Machine.FromString(text) for key, text in connection.execute(query)}
        for key, machine in found.items():
            machine.id = key
        return found

    def runs(
        self, limit: int, *, offset: int = 0, unfinished: bool = False, run_id: str = ""
    ) -> list[StoredRun]:
        """Newest first. An unfinished run is in progress, or its intermediary died."""
        runs = tables.runs
        columns = (column for column in runs.c if column.name != "options")
        query = select(*columns).order_by(runs.c.started_at.desc(), runs.c.id)
        query = query.limit(limit).offset(offset)
        query = query.filter_by(id=run_id) if run_id else query
        with self.reading() as connection:
            rows = connection.execute(query.filter_by(outcome=None) if unfinished else query).all()
        machines = self.machines()
        return [
            StoredRun(
                id=row.id,
                eval=row.eval,
                tools=row.tools,
                started_at=moments.as_text(row.started_at),
                outcome=Outcome.Value(f"OUTCOME_{row.outcome or 'unspecified'}".upper()),
                label=row.label,
                machine=machines[row.machine],
                mode=row.mode,
                counters=row.counters,
                counted_at=row.counted_at and moments.as_text(row.counted_at),
            )
            for row in rows
        ]

    def run_id(self, prefix: str) -> str:
        """The whole ID of the one run whose ID starts so."""
        ids = tables.runs.c.id
        # The index serves only a whole ID.
        is_match = ids == prefix.lower() if prefix[31:] else ids.startswith(prefix.lower())
        query = select(ids).where(is_match).order_by(ids).limit(2)
        with self.reading() as connection:
            found: Sequence[str] = connection.scalars(query).all() if prefix.isalnum() else []
        if not found:
            raise NotFound(f"the store has no run {prefix!r}")
        if found[1:]:
            raise BadInput(f"{prefix!r} starts the IDs of several runs, such as {', '.join(found)}")
        return found[0]

    def events(self, run: str, limit: int | None = None) -> list[Event]:
        events = tables.events
        query = select(events.c.event).filter_by(run_id=self.run_id(run)).limit(limit)
        with self.reading() as connection:
            return list(map(Event.FromString, connection.scalars(query.order_by("position"))))

    def results(self, run: str) -> list[Result]:
        results = tables.results
        query = (
            select(results, tables.series.c.identifiers)
            .join(tables.series)
            .where(results.c.run_id == self.run_id(run))
            .order_by(results.c.id)
        )
        with self.reading() as connection:
            return [
                Result(
                    benchmark=BenchmarkCase(
                        name=row.name, identifiers=encode_struct(row.identifiers)
                    ),
                    tool=row.tool,
                    tool_version=row.tool_version,
                    verdict=Verdict(row.verdict).wire,
                    message=row.message,
                    nanoseconds=row.nanoseconds,
                    timings=RoundRecord.FromString(row.samples).timings,
                    peak_memory_bytes=row.peak_memory_bytes,
                )
                for row in connection.execute(query)
            ]

    def findings(self, run: str, with_artifacts: bool) -> list[Finding]:
        """Those of every run, if `run` is empty."""
        query = select(tables.findings).order_by(tables.findings.c.id)
        if run:
            query = query.filter_by(run_id=self.run_id(run))
        with self.reading() as connection:
            rows = connection.execute(query).all()
        found = [Finding.FromString(row.finding) for row in rows]
        for finding, row in zip(found, rows if with_artifacts else (), strict=False):
            finding.artifacts.update(self.artifacts(row.artifacts))
        return found

    def artifacts(self, digests: Mapping[str, str]) -> dict[str, bytes]:
        """Takes and returns them by path."""
        table = tables.artifacts
        query = select(table).where(table.c.digest.in_(digests.values()))
        with self.reading() as connection:
            contents = {row.digest: row.content for row in connection.execute(query)}
        return {path: contents[digest] for path, digest in digests.items()}


def _failure(action: str, error: DBAPIError) -> BenchFailure:
    kind = Outage if is_outage(error) else BenchFailure
    return kind(f"cannot {action} the store: {first_line(error.orig or error)}")
