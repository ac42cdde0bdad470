"""What makes two failures the same bug. docs/findings.md gives the scheme."""

from collections.abc import Mapping, Sequence

from diffbench.evals.findings.incident import Incident
from diffbench.graphs.traits import case_traits, notable
from diffbench.sdk.identity import digest
from diffbench.sdk.verdicts import Verdict

VERSION = 1
_ID_DIGITS = 12


def short_id(signature: Mapping[str, object]) -> str:
    return digest(signature)[:_ID_DIGITS]


def identity_of(incident: Incident, is_minimal: bool) -> str:
    """The ID that it has unless a pass cures it."""
    return short_id(signature(incident, (), is_minimal))


def signature(incident: Incident, passes: Sequence[str], is_minimal: bool) -> dict[str, object]:
    """The first of these that is known: the curing passes, the masked error, the operators."""
    verdict, stage, error, origin = incident.symptom
    base = {"version": VERSION, "tool": incident.backend.tool.description.id}
    if passes:
        return base | {"stage": "compile", "passes": sorted(passes)}
    if verdict in (Verdict.ERROR, Verdict.UNSUPPORTED):
        return base | {"stage": stage, "error": error, "origin": origin}
    judge = incident.judge
    operators = sorted({node.op for node in judge.case.graph.nodes})
    traits = notable(frozenset().union(*case_traits(judge.case, judge.values)))
    return base | {
        "stage": stage,
        "verdict": verdict.value,
        "operators": operators,
        "traits": sorted(traits.difference(operators)) if is_minimal else [],
    }
