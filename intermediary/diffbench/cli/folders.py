"""Findings as folders."""

import itertools
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from diffbench.cli.grammar.graphs import FINDINGS
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.result_pb2 import Finding, Participant

RECORD_FILE = "finding.json"
_UNSAFE = re.compile(r"[^\w-]", re.ASCII)


class Record(msgspec.Struct, kw_only=True):
    """What `finding.json` holds."""

    format: int = 1
    id: str
    aliases: list[str]
    unreduced_id: str
    title: str
    # The label that it was found under, and the name that the tool gave itself.
    tool: str
    tool_name: str
    tool_version: str
    device: str
    settings: dict[str, str]
    verdict: str
    stage: str
    curing_passes: list[str]
    operators: list[str]
    nodes: int
    minimal: bool


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise BenchFailure(f"the artifact {name!r} would land outside its folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def save_finding(
    out: Path, finding: Finding, tool: Participant, *, any_copy: bool
) -> tuple[Path, Record]:
    """Never overwrites. With `any_copy`, an earlier model of the bug that is as good will do."""
    record = Record(
        id=finding.id,
        aliases=list(finding.aliases),
        title=finding.title,
        tool=finding.tool,
        tool_name=tool.description.name,
        tool_version=finding.tool_version,
        device=tool.description.device.name,
        settings=dict(sorted(finding.settings.items())),
        verdict=Verdict.from_wire(finding.verdict).value,
        stage=finding.stage,
        curing_passes=list(finding.curing_passes),
        operators=list(finding.operators),
        nodes=finding.nodes,
        minimal=finding.minimal,
        unreduced_id=finding.unreduced_id,
    )
    name = _UNSAFE.sub("_", f"{record.tool_name}-{record.id}")
    files = {**finding.artifacts, RECORD_FILE: msgspec.json.format(msgspec.json.encode(record))}
    out.mkdir(parents=True, exist_ok=True)
    for copy in itertools.count(1):
        folder = out / (name if copy == 1 else f"{name}-{copy}")
        if not folder.exists():
            # Written aside and then moved, so that a kill never leaves half of a finding.
            with tempfile.TemporaryDirectory(prefix=".", dir=out) as draft:
                write_files(Path(draft, name), files)
                Path(draft, name).rename(folder)
            break
        earlier = read_record(folder) if (folder / RECORD_FILE).exists() else None
        if earlier and _stands_in(earlier, record) and (any_copy or _holds(folder, finding)):
            return folder, earlier
    return folder, record


def _stands_in(earlier: Record, new: Record) -> bool:
    same = ("tool", "tool_version", "verdict")
    as_good = earlier.nodes <= new.nodes and earlier.minimal >= new.minimal
    return as_good and all(getattr(earlier, f) == getattr(new, f) for f in same)


def _holds(folder: Path, finding: Finding) -> bool:
    files = {folder / name: content for name, content in finding.artifacts.items()}
    return all(path.is_file() and path.read_bytes() == content for path, content in files.items())


def read_record(folder: Path) -> Record:
    path = folder / RECORD_FILE
    try:
        record = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Record)
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
    if record.format > 1:
        raise BadInput(f"{path} was written by a newer diffbench; upgrade to read it")
    return record


def folders_of(finding_id: str) -> list[Path]:
    """Where a campaign saved it, if that was in the usual place."""
    pattern = f"*-{finding_id}*/{RECORD_FILE}"
    return sorted(file.parent for file in FINDINGS.glob(pattern))


def saved_findings(paths: Sequence[Path]) -> Iterator[tuple[Path, Record]]:
    for path in paths:
        files = [*path.glob(RECORD_FILE)] or sorted(path.glob(f"*/{RECORD_FILE}"))
        if not files:
            cause = (
                f"no {RECORD_FILE} in it or in its folders" if path.exists() else "no such folder"
            )
            raise BadInput(f"{path}: {cause}")
        yield from ((file.parent, read_record(file.parent)) for file in files)
