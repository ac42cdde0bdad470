"""Adds and drops identifiers. A rule changes how queries group results, and changes no result."""

from collections.abc import Sequence
from difflib import get_close_matches

from sqlalchemy import delete, insert, select

from diffbench.history import contents, tables
from diffbench.history.keys import flattened
from diffbench.history.store import Store
from diffbench.sdk.errors import BadInput, NotFound
from diffbench.v1.history_pb2 import IdentifierRule, SetIdentifierRuleResponse

_LONGEST_NAME = 200


def list_rules(store: Store) -> list[IdentifierRule]:
    rules = store.grouping().rules
    found = [IdentifierRule(name=name, dropped=True) for name in rules.dropped]
    found += [IdentifierRule(name=k, default_value=v) for k, v in rules.defaults.items()]
    return sorted(found, key=lambda rule: rule.name)


def set_rule(store: Store, rule: IdentifierRule) -> SetIdentifierRuleResponse:
    """A rule with no default that drops nothing removes the one of its name."""
    name = rule.name
    if not all(name.split(".")) or len(name) > _LONGEST_NAME or not name.isprintable():
        raise BadInput(f"{name!r} is not the name of an identifier, such as tool_id.threads")
    if rule.dropped:
        _require_reported(store, name)
    previous = next((old for old in list_rules(store) if old.name == name), None)
    before = _count_series(store)
    with store.writing() as connection:
        connection.execute(delete(tables.rules).filter_by(name=name))
        if rule.dropped or rule.HasField("default_value"):
            row = {"name": name, "dropped": rule.dropped, "default_value": rule.default_value}
            connection.execute(insert(tables.rules), row)
    return SetIdentifierRuleResponse(
        previous=previous or IdentifierRule(name=name),
        series_before=before,
        series_after=_count_series(store),
    )


def accept_contents(store: Store, handles: Sequence[str]) -> None:
    with store.writing() as connection:
        contents.forget(connection, handles)


def _require_reported(store: Store, name: str) -> None:
    with store.reading() as connection:
        stored = connection.scalars(select(tables.series.c.identifiers))
        names = {known for identifiers in stored for known, _ in flattened(identifiers)}
    if name not in names:
        close = [known for known in sorted(names) if known.endswith(f".{name}")]
        close = close or get_close_matches(name, names)
        hint = f"; did you mean {' or '.join(close[:3])}?" if close else ""
        raise NotFound(f"no result has the identifier {name!r}{hint}")


def _count_series(store: Store) -> int:
    grouping = store.grouping()
    with store.reading() as connection:
        return len(set(map(grouping.series_of, connection.scalars(select(tables.series.c.id)))))
