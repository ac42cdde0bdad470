"""A page that compares tools shows one machine, and links to the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from sqlalchemy import select

from diffbench.history import tables
from diffbench.history.store import Store
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.web.paths import named
from diffbench.web.visit import Reader


def evals(store: Store) -> dict[str, dict[str, bool]]:
    """By machine, the most recently used first: the evals that ran there, and if each is timed."""
    found = defaultdict[str, dict[str, bool]](dict)
    query = select(*tables.runs.c["machine", "eval", "mode"]).distinct()
    with store.reading() as connection:
        for machine, name, mode in connection.execute(query):
            found[machine][name] = found[machine].get(name) or mode == MODE_TIMED
    return {machine: found[machine] for machine in store.machines()}


def timed(reader: Reader) -> dict[str, list[str]]:
    """The timed evals of each machine that has any."""
    found = reader.ask(evals).items()
    return {key: [*filter(ran.get, ran)] for key, ran in found if any(ran.values())}


def choose(machines: list[str], wanted: str) -> str | None:
    """`wanted` is a slug, or nothing for the first. None if there is no machine."""
    return named(wanted, machines, "machine") if wanted else next(iter(machines), None)


def tool_names(labels: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Takes tool keys with their labels, oldest first. Gives each key a heading of its own.

    One label stands for several keys if, say, the tool ran with several numbers of threads.
    """
    newest = dict(labels)
    uses = Counter(newest.values())
    ordered = sorted(newest.items(), key=lambda item: item[::-1])
    return {key: f"{label} ({key[:4]})" if uses[label] > 1 else label for key, label in ordered}
