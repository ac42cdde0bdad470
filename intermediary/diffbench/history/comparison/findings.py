"""Which bugs are new, and which a replay has shown fixed."""

from collections.abc import Iterator, Sequence

from diffbench.history.bugs import Sighting, Status, bugs, gravest
from diffbench.history.comparison.sides import Sides
from diffbench.history.points import natural
from diffbench.history.store import Store
from diffbench.v1 import history_pb2 as pb


def changed_findings(store: Store, sides: Sides) -> Iterator[pb.Difference]:
    after = {(one.run_id, one.tool): one for match in sides.matches for one in match.after}
    named = [] if sides.is_rolling else [one for match in sides.matches for one in match.before]
    before = {(one.run_id, one.tool) for one in named}
    end = max((one.started_at for one in named), default=None)
    for bug in bugs(store):
        if not (new := [one for one in bug.sightings if (one.run_id, one.tool) in after]):
            continue
        # A campaign meets few of a tool's bugs, so one that any older run met is not new either.
        old = [one for one in bug.sightings if (one.run_id, one.tool) in before] or [
            one
            for one in bug.sightings
            if one.started_at <= (end or new[0].started_at) and one not in new
        ]
        # A replay on an older release, to see when the bug came, fixes nothing.
        version = max((one.version for one in new), key=natural)
        now, then = _last_word(new, version), _last_word(old, version) if old else None
        was_seen = then is not None and then.status == Status.SEEN
        # It may have been both found and fixed on this side.
        last_seen = next((one for one in reversed(new) if one.status == Status.SEEN), None)
        if now.status == Status.SEEN:
            change = pb.CHANGE_STILL_FAILING if was_seen else pb.CHANGE_NEW_FINDING
        elif now.status == Status.FIXED and (was_seen or last_seen):
            change, then = pb.CHANGE_FIXED, last_seen or then
        else:
            continue
        is_back = change == pb.CHANGE_NEW_FINDING
        yield pb.Difference(
            id=bug.id,
            aliases=sorted(bug.ids - {bug.id}),
            change=change,
            eval=after[now.run_id, now.tool].eval,
            name=bug.finding.title,
            tool=now.tool,
            before_version=then.version if then else "",
            after_version=now.version,
            message=f"it was {then.status} in {then.version}" if then and is_back else "",
        )


def _last_word(sightings: Sequence[Sighting], version: str) -> Sighting:
    """On the build tried last, of that version if any. One model that fails outweighs the rest.

    A build from source keeps its version through a fix, so only a label shows that runs share one.
    """
    last = gravest([one for one in sightings if one.version == version] or sightings)[-1]
    build = last.version, last.label
    alike = (one for one in sightings if one.label and (one.version, one.label) == build)
    return next((one for one in alike if one.status == Status.SEEN), last)
