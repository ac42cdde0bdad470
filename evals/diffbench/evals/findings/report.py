"""Writes `report.md`, ready to paste into the tool's tracker."""

import re
from collections.abc import Sequence

import numpy as np
import onnx

from diffbench.evals.findings.incident import Incident
from diffbench.graphs.judge import DerivativeJudge, Judge
from diffbench.graphs.serde import to_model
from diffbench.graphs.traits import judged_traits, notable
from diffbench.sdk.privacy import shareable
from diffbench.sdk.verdicts import Verdict

_WORDING = {
    Verdict.WRONG_RESULT: "wrong values",
    Verdict.WRONG_SHAPE: "wrong shape",
    Verdict.WRONG_DTYPE: "wrong dtype",
    Verdict.ERROR: "error on a valid model",
    Verdict.CRASH: "crash",
    Verdict.TIMEOUT: "timeout",
}
_TITLE_OPERATORS = 5
_TITLE_TRAITS = 4
_SHOWN_ELEMENTS = 64
_DETAIL_LINES = 25
_LINE_CHARACTERS = 400
# A traceback's passage through our own backends tells the tool's maintainer nothing.
_OUR_FRAME = re.compile(r'^  File "[^"\n]*/diffbench/backends/.*\n(?:    .*\n)*', re.MULTILINE)


def title(incident: Incident, passes: Sequence[str], is_minimal: bool) -> str:
    judge = incident.judge
    nodes = judge.case.graph.nodes
    operators = list(dict.fromkeys(node.op for node in nodes))
    subject = ", ".join(operators[:_TITLE_OPERATORS]) or "No nodes"
    if len(operators) > _TITLE_OPERATORS:
        subject += ", ..."
    if len(nodes) == 1 and is_minimal:
        traits = sorted(notable(judged_traits(judge)[0]).difference(operators))
        # To be before the earliest revision is to be before the later ones.
        implied = [trait for trait in traits if trait.startswith("before opset")][1:]
        traits = [trait for trait in traits if trait not in implied]
        subject += f" ({', '.join(traits[:_TITLE_TRAITS])})" if traits else ""
    cause = f" from {' and '.join(passes)}" if passes else ""
    place = "" if judge.forward is judge else f" in the {judge.function}"
    return f"{subject}: {_WORDING[incident.seen.verdict]}{place}{cause}"


def report(incident: Incident, passes: Sequence[str], heading: str, finding_id: str) -> str:
    backend, seen = incident.backend, incident.seen
    graph, feeds = incident.judge.case
    tool = backend.tool.description
    settings = ", ".join(f"{key}={value}" for key, value in backend.settings.items())
    facts = {
        "Tool": f"{tool.name} {tool.version} on {tool.device.name}, {settings or 'defaults'}",
        "Stage": incident.stage(passes),
        "Cured by switching off": " and ".join(passes),
        "Fails in": seen.origin,
        "Versions": f"opset {graph.opset}, onnx {onnx.__version__}, numpy {np.__version__}",
    }
    small = {name: x for name, x in graph.constants.items() if x.size <= _SHOWN_ELEMENTS}
    text = onnx.printer.to_text(to_model(graph._replace(constants=small)))
    leaves = {**feeds, **{name: x for name, x in graph.constants.items() if name not in small}}
    sections = [
        f"# {heading}",
        "\n".join(f"- {name}: {fact}" for name, fact in facts.items() if fact),
        "## Model",
        _fenced(text),
        "## Inputs" if leaves else "",
        _fenced("\n".join(_shown(name, x) for name, x in leaves.items())) if leaves else "",
        *_seeds(incident.judge),
        *_outcome(incident),
        "## To reproduce",
        "Run `python repro.py`. It needs only numpy, onnx and the tool. It exits 1 while the bug "
        f"lives, and 0 once it is fixed. Found by diffbench, as `{finding_id}`.",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _seeds(judge: Judge) -> list[str]:
    if not isinstance(judge, DerivativeJudge):
        return []
    return [
        f"## {judge.seed_name.capitalize()}s",
        _fenced("\n".join(_shown(name, x) for name, x in judge.seeds.items())),
        "The expected derivatives come from differences in float64. NaN marks an undecided one.",
    ]


def _outcome(incident: Incident) -> list[str]:
    judge, seen = incident.judge, incident.seen
    names = [port.name for port in judge.ports]
    shown = [names.index(seen.suspect)] if seen.outputs and seen.suspect in names else [0]
    expected = [_shown(names[i], e.value) for i in shown if (e := judge.expectation(i))]
    if seen.outputs is None:
        detail = _OUR_FRAME.sub("", seen.detail)
        actual = [seen.message, "", *detail.splitlines()[-_DETAIL_LINES:]]
        if seen.false_refusal:
            actual.insert(1, "The model runs when optimizations are off.")
    else:
        outputs = seen.outputs
        actual = [_shown(names[i], outputs[i]) for i in shown if i < len(outputs)]
        actual += ["", seen.message]
    return [
        "## Expected",
        _fenced("\n".join(expected) or "The model is valid, and should run."),
        "## Actual",
        _fenced(shareable("\n".join(actual))),
    ]


def _shown(name: str, array: object) -> str:
    if not isinstance(array, np.ndarray):
        return f"{name} = {array!r}"
    text = np.array2string(
        array, threshold=_SHOWN_ELEMENTS, separator=", ", floatmode="unique", precision=None
    )
    return f"{name}: {array.dtype}{list(array.shape)} =\n{text}"


def _fenced(text: str) -> str:
    """The fence is longer than any in the text, so a tool's words or a name cannot close it."""
    lines = [
        line[:_LINE_CHARACTERS] + " ..." * (len(line) > _LINE_CHARACTERS)
        for line in text.strip().splitlines()
    ]
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence, *lines, fence])
