"""One tool's part in one run."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, FromClause, and_, func, select

from diffbench.history import moments, tables
from diffbench.history.store import Store

_OWN = tables.participants.c


class Entrant(NamedTuple):
    started_at: datetime
    # The same for the same tool, settings and device, whatever its label.
    tool_key: str
    run_id: str
    machine: str
    eval_id: str
    tool: str
    version: str
    # The name of the run's, as far as it concerns this tool. None if the run is unfinished.
    outcome: str | None
    # Why results may be missing: a failure that no result records.
    failure: str
    eval: str
    # The protocol's Mode.
    mode: int
    label: str


def entrants(
    store: Store, *conditions: ColumnElement[bool], source: FromClause = tables.participants
) -> list[Entrant]:
    """Oldest first. The conditions are on `tables.participants` and `tables.runs`."""
    query = (
        select(
            *_OWN["at", "tool_key", "run_id", "machine", "eval_id", "tool", "tool_version"],
            *_OWN["outcome", "failure"],
            *tables.runs.c["eval", "mode", "label"],
        )
        .select_from(source.join(tables.runs, tables.runs.c.id == _OWN.run_id))
        .where(*conditions)
        .order_by(_OWN.at, _OWN.run_id, _OWN.position)
    )
    with store.reading() as connection:
        rows = connection.execute(query).all()
    keys = _tool_keys(store, {row.tool_key: row.run_id for row in rows}.values())
    return [
        Entrant(moments.from_microseconds(at), keys.get(key, key), *rest) for at, key, *rest in rows
    ]


def latest_entrants(store: Store, machine: str) -> list[Entrant]:
    """Those of the latest run of each eval and tool, oldest first."""
    group = _OWN.machine, _OWN.eval_id, _OWN.tool_key
    newest = select(*group, func.max(_OWN.at).label("at")).filter_by(machine=machine)
    latest = newest.group_by(*group).subquery()
    is_latest = and_(*(_OWN[column.name] == column for column in latest.c))
    return entrants(store, source=latest.join(tables.participants, is_latest))


def _tool_keys(store: Store, run_ids: Iterable[str]) -> dict[str, str]:
    """By the stored key of each tool of these runs, the one that the identifier rules give."""
    if not (rules := store.grouping().rules):
        return {}
    query = select(*_OWN["tool_key", "identifiers"]).where(_OWN.run_id.in_(set(run_ids)))
    with store.reading() as connection:
        return {key: rules.keys(identifiers).tool for key, identifiers in connection.execute(query)}
