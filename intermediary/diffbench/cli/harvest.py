"""Saves a run's findings as they come, and sums them up at its end."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec

from diffbench.cli import exits
from diffbench.cli.folders import save_finding
from diffbench.cli.known import is_known
from diffbench.cli.output import note, say, say_table
from diffbench.sdk.values import decode_struct
from diffbench.v1.intermediary_pb2 import Event
from diffbench.v1.result_pb2 import Finding, Participant


class Harvest:
    def __init__(self, out: Path, known: Collection[str], *, any_copy: bool = False) -> None:
        self._any_copy = any_copy
        self._out = out
        self._known = known
        self._tools: dict[str, Participant] = {}
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}
        self._errors: dict[str, str] = {}

    @property
    def findings(self) -> list[dict[str, Any]]:
        return sorted(self._entries.values(), key=lambda entry: (entry["tool"], entry["title"]))

    @property
    def exit_status(self) -> int:
        is_new = any(entry["status"] == "new" for entry in self._entries.values())
        return exits.FAULT if is_new else exits.CLEAN

    def take(self, event: Event) -> None:
        match event.WhichOneof("kind"):
            case "started":
                self._tools = {tool.label: tool for tool in event.started.tools}
            case "finding":
                self.save(event.finding)
            case "finished":
                for finding in event.finished.findings:
                    self._entries.get((finding.tool, finding.id), {}).update(
                        self._standing(finding)
                    )

    def save(self, finding: Finding) -> None:
        path, record = save_finding(
            self._out, finding, self._tools[finding.tool], any_copy=self._any_copy
        )
        entry = msgspec.structs.asdict(record) | {"path": str(path)} | self._standing(finding)
        del entry["format"]
        self._entries[finding.tool, finding.id] = entry
        self._errors[record.id] = decode_struct(finding.signature).get("error", "")
        note(f"{entry['status']:5} {record.id}  {record.tool}: {record.title}")

    def say_table(self) -> None:
        columns = ("id", "status", "tool", "nodes", "count", "title")
        if self._entries:
            say_table(columns, ([entry[key] for key in columns] for entry in self._told_apart()))
            say()
            say(f"Each has a model, repro.py and report.md in {self._out}/TOOL-ID/.")
        if self.exit_status:
            say(f"To fail only on other bugs from now on: diffbench mark {self._out}")

    def _told_apart(self) -> Iterator[dict[str, Any]]:
        """Adds the error to each title that a tool has twice."""
        titles = Counter((entry["tool"], entry["title"]) for entry in self.findings)
        for entry in self.findings:
            error = titles[entry["tool"], entry["title"]] > 1 and self._errors[entry["id"]]
            yield entry | {"title": f"{entry['title']} ({error})"} if error else entry

    def _standing(self, finding: Finding) -> dict[str, object]:
        return {
            "status": "known" if is_known(finding, self._known) else "new",
            "count": finding.count,
        }
