"""Which operators each backend supports, going by the latest verdict on each conformance case."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from diffbench.history import points, series, tables
from diffbench.history.series import Series
from diffbench.history.store import Store
from diffbench.sdk.verdicts import Verdict
from diffbench.web.pages import machines
from diffbench.web.paths import named
from diffbench.web.visit import Reader, View, Visit

_EVAL = "conformance"


class Tally(NamedTuple):
    passed: int
    faulty: int
    unsupported: int
    undecided: int


class Support(NamedTuple):
    # Both by tool key.
    tools: dict[str, str]
    versions: dict[str, list[str]]
    # By operator, case and tool key.
    cases: dict[str, dict[str, dict[str, Series]]]


def operators(visit: Visit, machine: str = "") -> View:
    choices = _machines(visit.reader)
    chosen = machines.choose(choices, machine)
    support = visit.reader.ask(_support, chosen) if chosen is not None else Support({}, {}, {})
    everything = [case for cases in support.cases.values() for case in cases.values()]
    return {
        "choices": choices,
        "machine": chosen,
        "support": support,
        "totals": _tallies(everything),
        "rows": {name: _tallies(cases.values()) for name, cases in support.cases.items()},
    }


def one_operator(visit: Visit, machine: str, operator: str) -> View:
    machine = named(machine, _machines(visit.reader), "conformance run on the machine")
    support = visit.reader.ask(_support, machine)
    name = named(operator, support.cases, "conformance case of")
    cases = visit.share_of(list(support.cases[name].items()))
    return {"name": name, "machine": machine, "support": support, "cases": cases}


def _machines(reader: Reader) -> list[str]:
    return [machine for machine, ran in reader.ask(machines.evals).items() if _EVAL in ran]


def _support(store: Store, machine: str) -> Support:
    # Imported late: it loads ONNX's schemas.
    from diffbench.web.operators import EXPANDED, OTHER, operator_of

    found = series.latest(store, series.of_eval(_EVAL), tables.series.c.machine == machine)
    found.sort(key=lambda one: one.latest.started_at)
    by_name = defaultdict[str, dict[str, Series]](dict)
    versions = defaultdict(set)
    for one in found:
        by_name[one.latest.name][one.tool_key] = one
        versions[one.tool_key].add(one.latest.version)
    cases = defaultdict[str, dict[str, dict[str, Series]]](dict)
    for name in sorted(by_name, key=points.natural):
        cases[operator_of(name)][name] = by_name[name]
    order = sorted(cases, key=lambda name: (name in (EXPANDED, OTHER), name.lower()))
    return Support(
        machines.tool_names((one.tool_key, one.latest.tool) for one in found),
        {key: sorted(seen, key=points.natural) for key, seen in versions.items()},
        {operator: cases[operator] for operator in order},
    )


def _tallies(cases: Iterable[dict[str, Series]]) -> dict[str, Tally]:
    counts = defaultdict[str, Counter[Verdict]](Counter)
    for case in cases:
        for key, one in case.items():
            counts[key][Verdict.ERROR if one.latest.verdict.accuses else one.latest.verdict] += 1
    kinds = Verdict.OK, Verdict.ERROR, Verdict.UNSUPPORTED, Verdict.UNDECIDED
    return {key: Tally(*(found[kind] for kind in kinds)) for key, found in counts.items()}
