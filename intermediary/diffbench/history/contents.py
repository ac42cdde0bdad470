"""Remembers the bytes behind an identifier, so that another model cannot join a series unseen."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, select

from diffbench.history import tables
from diffbench.history.database import batched, insert_if_new
from diffbench.history.keys import key_of
from diffbench.sdk.errors import BadInput, NotFound
from diffbench.sdk.values import decode_struct
from diffbench.v1.result_pb2 import BenchmarkCase

_LONGEST_HANDLE = 64
# The message must fit in a gRPC status.
_MOST_NAMED = 6
_LONGEST_NAME = 100


def guard(connection: Connection, cases: Sequence[BenchmarkCase]) -> None:
    """Raises BadInput if a case's bytes are not those that its identifier had before."""
    claims, table = _claims(cases), tables.contents
    known: dict[tuple[str, str], str] = {}
    for some in batched([claim[1] for claim in claims]):
        rows = connection.execute(select(table).where(table.c.handle.in_(some)))
        known |= {(row.identifier, row.handle): row.digest for row in rows}
    if changed := [claim for claim in claims if known.setdefault(claim[:2], claim[2]) != claim[2]]:
        identifier, handle, _, name = changed[0]
        handles = list(dict.fromkeys(claim[1] for claim in changed))
        others = f" (and behind {len(handles) - 1} more IDs)" if handles[1:] else ""
        raise BadInput(
            f"case {name[:_LONGEST_NAME]!r}: the bytes behind {identifier} {handle} have "
            f"changed{others}. Mint a new ID to start a new series, or continue the old one with: "
            f"diffbench identifiers accept {' '.join(handles[:_MOST_NAMED])}"
        )


def remember(connection: Connection, cases: Sequence[BenchmarkCase]) -> None:
    """For cases that have a result. Until then there is no series to protect."""
    table = tables.contents
    # Sorted, so that two runs never wait for each other's rows.
    if rows := [dict(zip(table.c.keys(), c, strict=False)) for c in sorted(_claims(cases))]:
        connection.execute(insert_if_new(connection.engine.name, table), rows)
        # Another run may have brought other bytes since this one began.
        guard(connection, cases)


def forget(connection: Connection, handles: Sequence[str]) -> None:
    for handle in sorted(set(handles)):
        if not connection.execute(delete(tables.contents).filter_by(handle=handle)).rowcount:
            raise NotFound(f"the store remembers no bytes behind {handle!r}")


def _claims(cases: Sequence[BenchmarkCase]) -> list[tuple[str, str, str, str]]:
    return [
        (identifier, _handle(case, identifier), digest, case.name)
        for case in cases
        for identifier, digest in sorted(case.contents.items())
    ]


def _handle(case: BenchmarkCase, identifier: str) -> str:
    """A word that the user can pass to a command."""
    value = decode_struct(case.identifiers).get(identifier)
    if value is None:
        raise BadInput(f"case {case.name!r} has contents for {identifier}, but no such identifier")
    is_word = isinstance(value, str) and value[:1].isalnum() and value.replace("-", "").isalnum()
    return value if is_word and len(value) <= _LONGEST_HANDLE else key_of({identifier: value})
