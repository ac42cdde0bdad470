"""What a page is given: the store, and which part of a long list is wanted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from diffbench.history.store import Store
from diffbench.sdk.errors import NotFound
from diffbench.v1.history_pb2 import Machine

T = TypeVar("T")
# The variables of a template.
View = dict[str, Any]

ROWS = 100


class _Machines(dict[str, Machine]):
    """Read again for one that is missing, as when it first ran after a report began."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __missing__(self, key: str) -> Machine:
        self.update(found := self._store.machines())
        return found[key]


class Reader:
    """Lives for one request, or for one report, whose neighbouring pages ask the same."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.machines = _Machines(store)
        self.now = datetime.now(UTC)
        self._last: dict[object, tuple[object, Any]] = {}

    def ask(self, query: Callable[..., T], *arguments: object) -> T:
        """Remembers the last answer to each query."""
        if query not in self._last or self._last[query][0] != arguments:
            self._last[query] = arguments, query(self.store, *arguments)
        answer: T = self._last[query][1]
        return answer


class Pager(NamedTuple):
    number: int
    last: int
    # The rows on this page, counted from 0.
    start: int
    stop: int
    total: int


@dataclass
class Visit:
    reader: Reader
    # Only a served page refreshes itself, or has a search box.
    is_served: bool
    number: int = 1
    search: str = ""
    # Set by the page, if it has a long list.
    pager: Pager | None = field(default=None, init=False)

    def window(self, total: int, rows: int = ROWS) -> Pager:
        last = max(math.ceil(total / rows), 1)
        if self.number > last:
            raise NotFound(f"this list ends at page {last}")
        start = (self.number - 1) * rows
        self.pager = Pager(self.number, last, start, min(start + rows, total), total)
        return self.pager

    def share_of(self, items: Sequence[T], rows: int = ROWS) -> Sequence[T]:
        pager = self.window(len(items), rows)
        return items[pager.start : pager.stop]
