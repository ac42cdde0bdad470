"""Stores a run that finished elsewhere."""

import hashlib
import re
from collections.abc import Sequence

from diffbench.history.recorder import Recorder, Result
from diffbench.history.store import Store
from diffbench.sdk.errors import BadInput
from diffbench.sdk.verdicts import SEVERITY
from diffbench.v1.intermediary_pb2 import Event, ImportRunResponse, RunStarted
from diffbench.v1.value_pb2 import Struct

_RUN_ID = re.compile(r"[0-9a-f]{32}")
_REQUIRED = ("eval", "eval_id", "mode", "tools")


def import_run(
    store: Store, events: Sequence[Event], results: Sequence[Result]
) -> ImportRunResponse:
    """Whole or not at all. The protocol's ImportRunRequest says what it takes."""
    kinds = [event.WhichOneof("kind") for event in events]
    if (
        kinds[:1] != ["started"]
        or kinds[-1] != "finished"
        or {"started", "finished"} & {*kinds[1:-1]}
    ):
        raise BadInput("a run's events must go from one `started` to one `finished`")
    started = RunStarted()
    started.CopyFrom(events[0].started)
    check_start(started, "started_at")
    if events[-1].finished.outcome not in SEVERITY:
        raise BadInput("the run's last event lacks its outcome")
    started.run_id = started.run_id or _digest([*events, *results])
    if not _RUN_ID.fullmatch(started.run_id):
        raise BadInput(f"a run's ID is 32 hex digits in lower case, not {started.run_id!r}")
    recorder = Recorder(started)
    with store.writing() as connection:
        if created := recorder.begin(connection, Struct()):
            recorder.add(connection, events[1:], results)
    return ImportRunResponse(run_id=started.run_id, created=created)


def check_start(started: RunStarted, *also_required: str) -> None:
    if missing := [name for name in (*_REQUIRED, *also_required) if not getattr(started, name)]:
        raise BadInput(f"the run's first event lacks {', '.join(missing)}")
    if len({tool.label for tool in started.tools}) < len(started.tools):
        raise BadInput("two of the run's tools have the same label")


def _digest(messages: Sequence[Event | Result]) -> str:
    digest = hashlib.sha256()
    for message in messages:
        digest.update(hashlib.sha256(message.SerializeToString(deterministic=True)).digest())
    return digest.hexdigest()[:32]
