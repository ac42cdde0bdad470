"""What makes two failures the same bug. docs/fuzzing.md gives the scheme.

Any change to what a signature holds changes the IDs that users have marked as known.
"""

import re
from collections.abc import Sequence

import numpy as np

from diffbench.evals.findings.incident import Incident
from diffbench.graphs.traits import judged_traits, notable
from diffbench.sdk.identity import short_id
from diffbench.sdk.verdicts import Verdict

Signature = dict[str, object]

VERSION = 1
_FLOAT32_SLACK = 1e-5

# A minimal model's traits, from the most telling. Only the first kind that it has is used, since
# the others often just give the bug room to show. Each pattern's group is what is kept.
_KINDS = [
    re.compile(pattern)
    for pattern in (
        r"(empty|scalar|symbolic|infinity|NaN|huge integer)",
        # Attributes and extra outputs, apart from those that any test of a window or an axis has.
        r"(?!pads|direction|strides|kernel_shape|ax[ie]s|keepdims|starts|ends|broadcast|hidden_size|.*=default)"
        r"(?!\w+=(?:b?float|u?int|bool))([\w=<]+|more outputs)",
        r"\w+=(float16|float64|bool)|\w+=u?(int)\d+",
        r"(pads)",
    )
]
# Compilers implement each of these groups once, so a shared trait is a shared cause.
_FAMILIES = {
    "Reduce": re.compile(r"Reduce\w+"),
    "ArgExtreme": re.compile(r"ArgM(ax|in)"),
    "Extreme": re.compile(r"Max|Min"),
    "Pool": re.compile(r"(Max|Average|Lp)Pool"),
    "Scatter": re.compile(r"Scatter\w+"),
}


def identity_of(incident: Incident, is_minimal: bool) -> str:
    """The ID that it has unless a pass cures it."""
    return short_id(signatures(incident, (), is_minimal)[0])


def signatures(incident: Incident, passes: Sequence[str], is_minimal: bool) -> list[Signature]:
    """The first gives the finding its ID, and the others its aliases."""
    verdict, stage, error, origin = incident.symptom
    nodes = incident.judge.case.graph.nodes
    # A pass that cures one node alone has only fed it, by folding or sharing its constants.
    blamed = sorted(passes) if len(nodes) > 1 else []
    found: list[Signature] = [{"stage": "compile", "pass": name} for name in blamed]
    has_message = verdict in (Verdict.ERROR, Verdict.UNSUPPORTED)
    if has_message:
        found.append({"stage": stage, "error": error, "origin": origin})
    operators = {node.op for node in nodes}
    if not is_minimal:
        if not has_message:
            found.append({"unreduced": sorted(operators), "dtype": verdict == Verdict.WRONG_DTYPE})
    elif _computes_in_float32(incident):
        found.append({"traits": ["float64 in float32"]})
    elif traits := _telling_traits(incident, operators):
        # One mistake gives wrong values, a wrong shape, an error or a crash, as the lengths fall.
        families = sorted(set(map(_family, operators)))
        is_dtype = verdict == Verdict.WRONG_DTYPE
        found.append({"operators": families, "traits": traits, "dtype": is_dtype})
    elif not has_message:
        found.append({"stage": stage, "operators": sorted(operators), "verdict": verdict.value})
    if is_minimal and _promotes_a_scalar(incident):
        found.append({"traits": ["scalar promoted"]})
    base: Signature = {"version": VERSION, "tool": incident.backend.tool.description.id}
    if incident.judge.forward is not incident.judge:
        base["function"] = incident.judge.function
    return [base | signature for signature in found]


def _telling_traits(incident: Incident, operators: set[str]) -> list[str]:
    judge = incident.judge
    traits = notable(frozenset().union(*judged_traits(judge))) - operators
    for kind in _KINDS:
        if matches := [match for trait in traits if (match := kind.fullmatch(trait))]:
            return sorted({match[match.lastindex or 0] for match in matches})
    return []


def _computes_in_float32(incident: Incident) -> bool:
    """A tool that does so for one operator tends to for all of them."""
    judge, seen = incident.judge, incident.seen
    if seen.verdict != Verdict.WRONG_RESULT or seen.outputs is None or judge.forward is not judge:
        return False
    index = [port.name for port in judge.case.graph.outputs].index(seen.suspect)
    expected, actual = judge.values[seen.suspect], seen.outputs[index]
    close = np.allclose(actual, expected, _FLOAT32_SLACK, _FLOAT32_SLACK, equal_nan=True)
    return expected.dtype == np.float64 and bool(close)


def _promotes_a_scalar(incident: Incident) -> bool:
    """Libraries type a scalar by rules of its own, which every operator's derivative shares."""
    judge, seen = incident.judge, incident.seen
    if seen.verdict != Verdict.WRONG_DTYPE or seen.outputs is None or judge.forward is judge:
        return False
    pairs = zip(judge.ports, seen.outputs, strict=True)
    wrong = [(port, actual) for port, actual in pairs if port.dtype != actual.dtype]
    # A loss gives a scalar whatever it is fed, but an input stays one only if the bug needs that.
    is_fed_one = any(x.shape == () for x in judge.case.feeds.values())
    return is_fed_one and all(port.shape == () and x.dtype == np.float64 for port, x in wrong)


def _family(op: str) -> str:
    return next((name for name, members in _FAMILIES.items() if members.fullmatch(op)), op)
