"""Finds the runs that a comparison names, and says which meet which."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select

from diffbench.history import tables
from diffbench.history.comparison.records import Records
from diffbench.history.entrants import Entrant, entrants
from diffbench.history.series import ids_of_eval, is_tool
from diffbench.history.store import Store
from diffbench.sdk.errors import BadInput, NotFound
from diffbench.sdk.identity import machine_name
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.v1.history_pb2 import CompareRequest

_OWN = tables.participants.c
_COLUMNS = {"label": tables.runs.c.label, "version": _OWN.tool_version}
# A shorter word is more likely a mistyped label than the start of an ID.
_SHORTEST_PREFIX = 4
_NIGHT_HOURS = 24
# Runs that are read beside the two sides: as many as the statistics can use, or for verdicts
# alone, enough to pass over a few that were cut short.
_TIMED_HISTORY, _OTHER_HISTORY = 50, 10
# Of one eval and tool on one side. A tool may keep one version through years of nightly runs.
_MOST_RUNS = 200

# A machine, an eval and a tool.
Group = tuple[str, str, str]


class Match(NamedTuple):
    """Of one group. Each list is oldest first."""

    before: Sequence[Entrant]
    after: Sequence[Entrant]
    # Other runs, which show how much noise there is.
    earlier: Sequence[Entrant] = ()


@dataclass
class Sides:
    before: str
    after: str
    # Whether the user named no `before`, so that it is whatever came earlier.
    is_rolling: bool
    matches: list[Match] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def sides_of(store: Store, request: CompareRequest) -> Sides:
    if request.before and not request.after:
        raise BadInput("a comparison with a `before` needs an `after`")
    if not 0 <= request.hours < timedelta.max.days:
        raise BadInput(f"cannot look back {request.hours:g} hours")
    finder = _Finder(store, request)
    sides = finder.named() if request.before else finder.rolling()
    compared = [one for match in sides.matches if all(match[:2]) for one in match.before]
    if any(not one.machine for one in compared):
        sides.notes.append("Some of these runs have no record of their machine, which may differ.")
    for run_id in sorted({e.run_id for m in sides.matches for e in m.after if e.outcome is None}):
        sides.notes.append(f"Run {run_id} is unfinished: it is in progress, or was killed.")
    return sides


class _Finder:
    def __init__(self, store: Store, request: CompareRequest) -> None:
        self._store = store
        self._request = request

    def named(self) -> Sides:
        (old, before), (new, after) = map(self._side, [self._request.before, self._request.after])
        sides = Sides(old, new, is_rolling=False)
        if not (before := _without(before, after)):
            raise BadInput(f"{old} has no run that is not also of {new}")
        if old.startswith("version") or new.startswith("version"):
            # Another tool may happen to have one of the two version numbers.
            shared = {one.tool_key for one in before} & {one.tool_key for one in after}
            if shared:
                before, after = ([e for e in s if e.tool_key in shared] for s in (before, after))
        olds, news = self._grouped(before), self._grouped(after)
        self._check_overlap(sides, olds, news)
        history = self._history(after)
        for group in olds | news:
            earlier = _without(history[group], [*olds[group], *news[group]])
            for lane in _lanes(news[group]) or [[]]:
                rivals = _rivals(olds[group], lane)
                if max(len(rivals), len(lane)) > _MOST_RUNS:
                    one = (lane or rivals)[-1]
                    note = (
                        f"Of {one.eval} on {one.tool}, each side has its latest {_MOST_RUNS} runs."
                    )
                    sides.notes.append(note)
                end = max(one.started_at for one in [*rivals, *lane])
                noise = [one for one in earlier if one.started_at <= end and one.mode == MODE_TIMED]
                runs = rivals[-_MOST_RUNS:], lane[-_MOST_RUNS:], noise[-_TIMED_HISTORY:]
                sides.matches.append(Match(*runs))
        return sides

    def rolling(self) -> Sides:
        sides = Sides("earlier runs", "the latest runs", is_rolling=True)
        if self._request.after:
            sides.after, after = self._side(self._request.after)
        else:
            after = self._latest(sides)
        history = self._history(after)
        for group, members in self._grouped(after).items():
            for lane in _lanes(members):
                first = lane[0]
                earlier = [one for one in history[group] if one.started_at < first.started_at]
                most = _TIMED_HISTORY if first.mode == MODE_TIMED else _OTHER_HISTORY
                sides.matches.append(Match(_rivals(earlier, lane)[-most:], lane[-_MOST_RUNS:]))
                if not earlier:
                    sides.notes.append(self._first_run_note(first, history))
        return sides

    def _latest(self, sides: Sides) -> list[Entrant]:
        """What is no longer run must not fail every night with its last change."""
        if not (found := self._entrants()):
            raise NotFound(f"the store has no runs to compare{self._narrowing()}")
        hours = self._request.hours or _NIGHT_HOURS
        newest = found[-1].started_at
        recent = self._grouped(e for e in found if newest - e.started_at <= timedelta(hours=hours))
        if stale := {*map(self._group, found)} - {*recent}:
            sides.notes.append(
                f"Pairs of an eval and a tool that were left out, since they last ran more than "
                f"{hours:g} hours before the newest run: {len(stale)}."
            )
        lanes = (lane for members in recent.values() for lane in _lanes(members))
        return [one for lane in lanes for one in self._last_round(lane)]

    def _last_round(self, lane: Sequence[Entrant]) -> Sequence[Entrant]:
        """The latest run, and those just before it that ran other cases, such as another suite."""
        covered: set[str] = set()
        for count, one in enumerate(reversed(lane) if lane[1:] else ()):
            own = set(Records(self._store, [one]).workloads([one]))
            if count and (not own or not covered or own & covered):
                return lane[-count:]
            covered |= own
        return lane

    def _side(self, text: str) -> tuple[str, list[Entrant]]:
        kind, _, word = text.partition(":")
        kinds = [kind] if kind in (*_COLUMNS, "run") else [*_COLUMNS, "run"]
        word = text if kinds[1:] else word
        found = {k: self._entrants(_COLUMNS[k] == word) for k in kinds if k in _COLUMNS and word}
        found = {kind: side for kind, side in found.items() if side}
        if len(found) > 1 and found["label"] != found["version"]:
            raise BadInput(
                f"{word!r} is both a label and a version; say label:{word} or version:{word}"
            )
        for kind, side in found.items():
            return f"{kind} {word}", side
        if kinds == ["run"] or ("run" in kinds and len(word) >= _SHORTEST_PREFIX):
            try:
                run_id = self._store.run_id(word)
            except NotFound:
                run_id = ""
            if side := self._entrants(_OWN.run_id == run_id):
                return f"run {run_id}", side
        wanted = "run, label or version" if kinds[1:] else kinds[0]
        raise NotFound(f"the store has no {wanted} {word!r}{self._narrowing()}{self._hint()}")

    def _entrants(self, *conditions: ColumnElement[bool]) -> list[Entrant]:
        if name := self._request.eval:
            conditions += (_OWN.eval_id.in_(ids_of_eval(name)),)
        found = entrants(self._store, *conditions)
        return [one for one in found if is_tool(one.tool, self._request.tool)]

    def _history(self, after: Sequence[Entrant]) -> defaultdict[Group, list[Entrant]]:
        return self._grouped(entrants(self._store, _OWN.eval_id.in_({e.eval_id for e in after})))

    def _group(self, one: Entrant) -> Group:
        return "" if self._request.across_machines else one.machine, one.eval_id, one.tool_key

    def _grouped(self, found: Iterable[Entrant]) -> defaultdict[Group, list[Entrant]]:
        groups = defaultdict(list)
        for one in found:
            groups[self._group(one)].append(one)
        return groups

    def _check_overlap(self, sides: Sides, olds: Iterable[Group], news: Iterable[Group]) -> None:
        shared = {*olds} & {*news}
        lone_olds, lone_news = {*olds} - shared, {*news} - shared
        if pairs := [(a[0], b[0]) for a in lone_olds for b in lone_news if a[1:] == b[1:]]:
            old, new = (machine_name(self._store.machines()[key]) for key in min(pairs))
            cause = f"{sides.before} ran on the machine {old!r}, and {sides.after} on {new!r}"
            if not shared:
                raise BadInput(f"{cause}; pass --across-machines to compare them all the same")
            sides.notes.append(f"Some results were not compared: {cause}.")
        elif not shared:
            raise BadInput(
                f"{sides.before} and {sides.after} have no eval and tool in common (a tool with "
                "other settings or another number of threads is another tool)"
            )

    def _first_run_note(self, one: Entrant, history: Iterable[Group]) -> str:
        group = self._group(one)
        elsewhere = any(other[1:] == group[1:] and other != group for other in history)
        others = " Its runs on other machines were not compared." if elsewhere else ""
        return f"{one.eval} on {one.tool} has no earlier run on its machine.{others}"

    def _narrowing(self) -> str:
        parts = {"the eval": self._request.eval, "the tool": self._request.tool}
        named = " and ".join(f"{kind} {name!r}" for kind, name in parts.items() if name)
        return named and f" with {named}"

    def _hint(self) -> str:
        hints = []
        with self._store.reading() as connection:
            for kind, column in _COLUMNS.items():
                query = select(column).select_from(tables.participants.join(tables.runs))
                query = (
                    query.where(column != "").group_by(column).order_by(func.max(_OWN.at).desc())
                )
                if known := connection.scalars(query.limit(4)).all():
                    hints.append(f"; the latest {kind}s are {', '.join(known)}")
        return "".join(hints)


def _without(found: Iterable[Entrant], others: Iterable[Entrant]) -> list[Entrant]:
    taken = {(one.run_id, one.tool) for one in others}
    return [one for one in found if (one.run_id, one.tool) not in taken]


def _lanes(members: Sequence[Entrant]) -> list[list[Entrant]]:
    """By label, since a job may run two builds of one tool side by side."""
    labels = dict.fromkeys(one.tool for one in members)
    return [[one for one in members if one.tool == label] for label in labels]


def _rivals(members: list[Entrant], lane: Sequence[Entrant]) -> list[Entrant]:
    """Those with the lane's label if there are any. Otherwise the label has changed."""
    return [one for one in members if lane and one.tool == lane[0].tool] or members
