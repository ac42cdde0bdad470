"""The present state of one machine: evals by tools, and each eval's workloads."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from diffbench.history import points, series, tables
from diffbench.history.entrants import Entrant, latest_entrants
from diffbench.history.keys import flattened
from diffbench.history.series import Series
from diffbench.history.store import Store
from diffbench.sdk.verdicts import Verdict


class Cell(NamedTuple):
    """One eval on one tool."""

    # Of its latest run: the newest names, the version, the outcome and any failure.
    latest: Entrant
    # The latest verdict of each series, counted. Empty for a campaign.
    verdicts: Counter[Verdict]
    # The latest time of each workload that has one.
    times: dict[str, float]


class Workload(NamedTuple):
    name: str
    # Workloads with one model differ only in their input, as the sizes of one function do.
    model: str
    # The whole numbers among the input's identifiers that vary within the model, but for seeds.
    parameters: dict[str, int]
    # By tool key.
    series: dict[str, Series]


def grid(store: Store, machine: str, *conditions: ColumnElement[bool]) -> list[Cell]:
    """By eval and tool. `machine` is a key of `Store.machines()`. Conditions pick the series."""
    entrants = latest_entrants(store, machine)
    # An imported eval may have an ID of its own under a familiar name.
    names = {entrant.eval_id: entrant.eval for entrant in entrants}
    newest = {(names[entrant.eval_id], entrant.tool_key): entrant for entrant in entrants}
    verdicts: defaultdict[tuple[str, str], Counter[Verdict]] = defaultdict(Counter)
    times: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for one in series.latest(store, tables.series.c.machine == machine, *conditions):
        cell = names.get(one.eval_id, one.eval), one.tool_key
        verdicts[cell][one.latest.verdict] += 1
        if metric := one.latest.metric:
            times[cell][one.workload] = max(one.latest.metrics[metric].median, 1)
    cells = (
        Cell(entrant._replace(eval=cell[0]), verdicts[cell], times[cell])
        for cell, entrant in newest.items()
    )
    return sorted(cells, key=lambda cell: (cell.latest.eval, cell.latest.tool))


def workloads(store: Store, eval_name: str, machine: str) -> list[Workload]:
    """The latest point of every tool in each, in the natural order of their names."""
    conditions = series.of_eval(eval_name), tables.series.c.machine == machine
    by_workload = defaultdict(list)
    for one in series.latest(store, *conditions):
        by_workload[one.workload].append(one)
    grouping = store.grouping()
    query = select(*tables.series.c["id", "identifiers"]).where(*conditions)
    with store.reading() as connection:
        stored = {grouping.series_of(key): value for key, value in connection.execute(query)}
    families = defaultdict(list)
    for members in by_workload.values():
        newest = max(members, key=lambda one: one.latest.started_at)
        identifiers = grouping.rules.shown(stored.get(newest.id, {}))
        model = grouping.rules.keys({"model_id": identifiers.get("model_id")}).workload
        tools = {one.tool_key: one for one in members}
        families[model].append(Workload(newest.latest.name, model, _counts(identifiers), tools))
    found = [workload for family in families.values() for workload in _only_varying(family)]
    return sorted(found, key=lambda workload: points.natural(workload.name))


def _counts(identifiers: Mapping[str, object]) -> dict[str, int]:
    return {
        name.removeprefix("input_id."): value
        for name, value in flattened(identifiers)
        if name.startswith("input_id.") and type(value) is int and "seed" not in name
    }


def _only_varying(family: Sequence[Workload]) -> list[Workload]:
    pairs = {pair for workload in family for pair in workload.parameters.items()}
    values = Counter(name for name, _ in pairs)
    return [
        workload._replace(
            parameters={k: v for k, v in workload.parameters.items() if values[k] > 1}
        )
        for workload in family
    ]
