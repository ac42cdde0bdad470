"""What `diffbench compare` says with no arguments: the latest runs against those before them."""

import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import func, select

from diffbench.history import tables
from diffbench.history.comparison.differences import compare
from diffbench.history.store import Store
from diffbench.sdk.errors import NotFound
from diffbench.sdk.units import direction
from diffbench.sdk.verdicts import change_name
from diffbench.v1 import history_pb2 as pb
from diffbench.web.pages import findings
from diffbench.web.visit import Reader, View, Visit

_NO_NEWS = (pb.CHANGE_SAME, pb.CHANGE_ONLY_BEFORE, pb.CHANGE_ONLY_AFTER)


def listing(visit: Visit) -> View:
    view = summary(visit.reader, None)
    return view | {"differences": visit.share_of(view["differences"])}


def summary(reader: Reader, seconds: float | None) -> View:
    """Raises TimeoutError if the comparison takes longer. It goes on, for the next visit."""
    found = reader.ask(comparison).result(seconds)
    differences = [(_word(one), one) for one in found.differences if one.change not in _NO_NEWS]
    return {
        "differences": differences,
        "tally": Counter(word for word, _ in differences),
        "unchanged": sum(one.change == pb.CHANGE_SAME for one in found.differences),
        "notes": found.notes,
        "bugs_by_slug": reader.ask(findings.by_slug),
    }


def comparison(store: Store) -> Future[pb.CompareResponse]:
    """It reads fifty runs of every series, so it is kept until a run starts or ends."""
    counts = select(func.count(tables.runs.c.id), func.count(tables.runs.c.outcome))
    with store.reading() as connection:
        stamp = connection.execute(counts).one(), *connection.execute(select(tables.rules))
    return _start(store, stamp)


@lru_cache(maxsize=1)
def _start(store: Store, stamp: object) -> Future[pb.CompareResponse]:
    future: Future[pb.CompareResponse] = Future()

    def work() -> None:
        try:
            found = pb.CompareResponse()
            with store.turn(is_handed=True), suppress(NotFound):
                found = compare(store, pb.CompareRequest())
            future.set_result(found)
        except Exception as error:
            _start.cache_clear()
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def _word(one: pb.Difference) -> str:
    if one.change in (pb.CHANGE_SLOWER, pb.CHANGE_FASTER):
        return direction(one.ratio, one.metric)
    return change_name(one.change)
