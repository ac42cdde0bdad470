"""Findings across runs. Those that share an ID or an alias are one bug."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import select

from diffbench.history import moments, points, tables
from diffbench.history.store import Store
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.result_pb2 import Finding


class Status(StrEnum):
    # A run found it, or a replay failed.
    SEEN = "seen"
    # The rest come only from a replay, never from a campaign's silence.
    FIXED = "fixed"
    REFUSED = "refused"
    UNDECIDED = "undecided"


_REPLAYED = {
    Verdict.OK: Status.FIXED,
    Verdict.UNSUPPORTED: Status.REFUSED,
    Verdict.UNDECIDED: Status.UNDECIDED,
}


class Sighting(NamedTuple):
    started_at: datetime
    run_id: str
    label: str
    tool: str
    version: str
    status: Status
    is_replay: bool


@dataclass
class Bug:
    # The ID that it had when it was first found.
    id: str
    # The best write-up: minimal, then the fewest nodes, then the newest. It has no artifacts.
    finding: Finding
    # For `Store.artifacts`: the digests of that write-up's files, by path.
    artifacts: Mapping[str, str]
    # Every ID and alias.
    ids: set[str] = field(default_factory=set)
    # Models that showed it, in all runs.
    count: int = 0
    # Oldest first.
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def versions(self) -> dict[str, Status]:
        """The last word on each version of the tool, from the lowest to the highest."""
        words = {sighting.version: sighting.status for sighting in gravest(self.sightings)}
        return {version: words[version] for version in sorted(words, key=points.natural)}

    @property
    def status(self) -> Status:
        """In the highest version."""
        return list(self.versions.values())[-1]


def bugs(store: Store) -> list[Bug]:
    """The most recently discovered first."""
    runs, findings, replays = tables.runs, tables.findings, tables.replays
    when = runs.c["started_at", "id", "label"]
    with store.reading() as connection:
        query = select(*when, *findings.c["finding", "artifacts"]).join_from(findings, runs)
        rows = connection.execute(query.order_by(runs.c.started_at, findings.c.id)).all()
        query = select(*when, *replays.c["tool", "tool_version", "finding_id", "verdict"])
        replayed = connection.execute(query.join_from(replays, runs).order_by(replays.c.id)).all()
    written = [Finding.FromString(row.finding) for row in rows]
    leaders = _leaders([finding.id, *finding.aliases] for finding in written)
    found: dict[str, Bug] = {}
    for (moment, run_id, label, _, artifacts), finding in zip(rows, written, strict=True):
        if not (bug := found.get(leaders[finding.id])):
            bug = found[leaders[finding.id]] = Bug(finding.id, finding, artifacts)
        if (finding.minimal, -finding.nodes) >= (bug.finding.minimal, -bug.finding.nodes):
            bug.finding, bug.artifacts = finding, artifacts
        bug.ids.update([finding.id, *finding.aliases])
        bug.count += finding.count
        seen = run_id, label, finding.tool, finding.tool_version, Status.SEEN
        bug.sightings.append(Sighting(moments.in_utc(moment), *seen, is_replay=False))
    for moment, run_id, label, tool, version, finding_id, verdict in replayed:
        if finding_id in leaders:
            seen = run_id, label, tool, version, _REPLAYED.get(verdict, Status.SEEN)
            sighting = Sighting(moments.in_utc(moment), *seen, is_replay=True)
            found[leaders[finding_id]].sightings.append(sighting)
    for bug in found.values():
        bug.sightings.sort(key=lambda sighting: sighting.started_at)
    return list(found.values())[::-1]


def gravest(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Oldest first. Within a run, failures come last: one model that fails outweighs the rest."""
    return sorted(sightings, key=lambda one: (one.started_at, one.status == Status.SEEN))


def _leaders(groups: Iterable[list[str]]) -> dict[str, str]:
    """For each ID, one that it has in common with all those that it is linked to."""
    linked: dict[str, list[str]] = {}
    for group in groups:
        first = linked.setdefault(group[0], group[:1])
        for key in group[1:]:
            if (other := linked.get(key, [key])) is not first:
                first += other
                linked.update(dict.fromkeys(other, first))
    return {key: members[0] for key, members in linked.items()}
