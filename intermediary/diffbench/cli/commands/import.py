"""`diffbench import`: GradBench's logs, as runs in the store."""

import gzip
import hashlib
import zlib
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from diffbench.cli import exits
from diffbench.cli.bench import connect
from diffbench.cli.output import say_json, say_table
from diffbench.intermediary.bridge.json_text import Garbled
from diffbench.intermediary.bridge.old_logs import OldRun, read_log
from diffbench.intermediary.bridge.tool import foreign_id
from diffbench.sdk import identity
from diffbench.sdk.devices import DEFAULT_DEVICE, DEVICE_IDS
from diffbench.sdk.errors import BadInput, first_line
from diffbench.sdk.verdicts import outcome_name
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.v1.history_pb2 import Machine
from diffbench.v1.intermediary_pb2 import Event, RunStarted
from diffbench.v1.result_pb2 import Participant
from diffbench.v1.tool_pb2 import DescribeResponse, Device


def main(arguments: Namespace) -> int:
    # All are read first, so that a bad one leaves the store as it was.
    runs = [(path, _read(path, arguments)) for path in _logs(arguments.paths)]
    rows = []
    with connect(arguments) as client:
        for path, run in runs:
            stored = client.import_run(run.events, run.results)
            outcome = outcome_name(run.events[-1].finished.outcome)
            rows.append(
                {"id": stored.run_id, "eval": run.eval, "tool": run.tool, "outcome": outcome}
                | {"results": len(run.results), "new": stored.created, "path": str(path)}
            )
    if arguments.json:
        say_json({"runs": rows})
    else:
        say_table(list(rows[0]), (list(row.values()) for row in rows))
    return exits.CLEAN


def _logs(paths: list[Path]) -> list[Path]:
    logs = []
    for path in paths:
        found = sorted([*path.rglob("*.jsonl"), *path.rglob("*.jsonl.gz")])
        if path.is_dir() and not found:
            raise BadInput(f"{path} holds no .jsonl file")
        logs += found or [path]
    return logs


def _copying_stripped(lines: Iterable[str], copy: Callable[[bytes], None]) -> Iterator[str]:
    """The copy lacks the blanks at the text's two ends, which an editor may add or drop."""
    blanks = None
    for line in lines:
        text = line.lstrip() if blanks is None else blanks + line
        if body := text.rstrip():
            copy(body.encode())
        blanks = text[len(body) :] if text else blanks
        yield line


def _read(path: Path, arguments: Namespace) -> OldRun:
    content = hashlib.sha256()
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            run = read_log(_copying_stripped(file, content.update), arguments.tool)
    except UnicodeDecodeError:
        raise BadInput(
            f"{path} is not UTF-8 text; save it as that (PowerShell's > writes UTF-16)"
        ) from None
    except (Garbled, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: {first_line(error)}") from None
    if not run.tool:
        raise BadInput(f"{path} does not name its tool; pass --tool")
    device = Device(name=DEFAULT_DEVICE, id=DEVICE_IDS[DEFAULT_DEVICE])
    tool = DescribeResponse(
        name=run.tool, id=foreign_id(run.tool), version=arguments.tool_version, device=device
    )
    date = arguments.date or datetime.fromtimestamp(path.stat().st_mtime)
    started = RunStarted(
        run_id=identity.digest({"log": content.hexdigest(), "tool": run.tool})[:32],
        eval=run.eval,
        eval_id=foreign_id(run.eval),
        mode=MODE_TIMED,
        jobs=1,
        tools=[Participant(label=run.tool, description=tool)],
        label=arguments.label,
        machine=Machine(name=arguments.machine) if arguments.machine else None,
        started_at=date.astimezone(UTC).isoformat(),
    )
    run.events.insert(0, Event(started=started))
    return run
