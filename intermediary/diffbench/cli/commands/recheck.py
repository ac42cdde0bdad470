"""`diffbench recheck`. Only a replay can show that a bug is fixed, never a campaign's silence."""

from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from diffbench.cli import exits
from diffbench.cli.bench import following
from diffbench.cli.folders import Record, folders_of, saved_findings
from diffbench.cli.grammar.graphs import FINDINGS
from diffbench.cli.known import id_in, is_known, read_known
from diffbench.cli.output import counted, say, say_json, say_table
from diffbench.cli.status_line import status_line
from diffbench.sdk.errors import BadInput
from diffbench.sdk.model_files import read_model
from diffbench.sdk.specs import ToolSpec, parse_tool
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import Verdict

_STATUSES = {Verdict.OK: "fixed", Verdict.UNSUPPORTED: "refused", Verdict.UNDECIDED: "undecided"}


def main(arguments: Namespace) -> int:
    known = read_known(arguments.known)
    chosen = [parse_tool(label) for label in arguments.tool]
    groups: defaultdict[str, list[tuple[Path, Record]]] = defaultdict(list)
    for folder, record in saved_findings(
        [f for word in arguments.findings for f in _folders(word)]
    ):
        for spec in _tools_for(record, chosen):
            groups[spec.with_settings(record.settings)].append((folder, record))
    if not groups:
        raise BadInput(f"none of the findings is about {' or '.join(arguments.tool)}")
    models = {label: [read_model(folder) for folder, _ in found] for label, found in groups.items()}
    rows: list[dict[str, Any]] = []
    with following(arguments, ["check"], list(groups)) as bench, status_line() as show:
        for label, found in groups.items():
            uploads = [
                bench.client.upload_model(model)
                | {"replays": record.id, "stage": record.stage, "settings": record.settings}
                for model, (_, record) in zip(models[label], found, strict=True)
            ]
            pending = iter(found)
            for event in bench.events("check", [label], {"models": uploads}):
                if event.HasField("report"):
                    rows.append(_row(*next(pending), label, decode_struct(event.report), known))
                    show(f"Replayed {counted(len(rows), 'finding')}")
            bench.raise_if_failed()
            if bench.interrupted:
                break
    statuses = Counter(row["status"] for row in rows)
    if arguments.json:
        say_json({"findings": rows})
    else:
        columns = ("id", "status", "tool", "found_in", "version", "title")
        say_table(columns, ([row[key] for key in columns] for row in rows))
        say(", ".join(f"{count} {status}" for status, count in statuses.items()))
    if bench.interrupted:
        return exits.INTERRUPTED
    return exits.FAULT if statuses["failing"] else exits.CLEAN


def _folders(word: str) -> list[Path]:
    if not (finding := id_in(word)):
        return [Path(word)]
    if folders := folders_of(finding):
        return folders
    raise BadInput(f"{FINDINGS}/ has no finding {word}; if it is elsewhere, name its folder")


def _tools_for(record: Record, chosen: Sequence[ToolSpec]) -> list[ToolSpec]:
    """A saved file picks only an installed tool: never an interpreter, nor an address."""
    was_remote = record.tool.startswith("grpc://")
    if chosen:
        return [s for s in chosen if s.name == record.tool_name or (s.address and was_remote)]
    if not (record.tool_name + record.device).replace("-", "_").isidentifier():
        raise BadInput(f"finding {record.id} names the tool {record.tool_name!r}; pass --tool")
    if was_remote or "python=" in record.tool:
        # The installed build may never have had the bug, and would pass for a fix.
        raise BadInput(
            f"{record.id} was found in {record.tool}; pass that as --tool, or "
            f"--tool {record.tool_name} to replay it on the installed one"
        )
    return [parse_tool(f"{record.tool_name}:device={record.device}")]


def _row(
    folder: Path, record: Record, label: str, case: dict[str, Any], known: Collection[str]
) -> dict[str, Any]:
    if "problem" in case:
        raise BadInput(f"{folder}: {case['problem']}")
    tool = case["tools"][label]
    failing = "known" if is_known(record, known) else "failing"
    status = _STATUSES.get(Verdict(tool["verdict"]), failing)
    return {
        "id": record.id,
        "path": str(folder),
        "title": record.title,
        "tool": label,
        "found_in": record.tool_version,
        "version": tool["version"],
        "verdict": tool["verdict"],
        "status": "avoided" if status == "fixed" and not tool["as_found"] else status,
    }
