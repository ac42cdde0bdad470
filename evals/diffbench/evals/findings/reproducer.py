"""Writes `repro.py`: one file that shows a bug without diffbench."""

from collections.abc import Mapping
from importlib.resources import files
from string import Template
from textwrap import indent

import numpy as np

from diffbench.evals.findings.incident import Incident
from diffbench.evals.findings.pruning import pruned
from diffbench.evals.findings.source import PREAMBLE, UNPACK, array_source, model_source
from diffbench.graphs.judge import Expectation
from diffbench.graphs.serde import to_model
from diffbench.sdk.verdicts import Verdict
from diffbench.sdk.wire import MAX_TENSOR_BYTES

_TEMPLATE = Template(files(__package__).joinpath("repro.py.template").read_text())
# Both include importing the tool, which takes a few seconds.
_HANG_SECONDS = 30
_PATIENT_SECONDS = 600
# A user's large model must not pass for a leak once its bug is fixed.
_LEAK_GIB = 4
_AMPLE_GIB = 64


def reproducer(incident: Incident) -> str:
    backend, judge, seen = incident.backend, incident.judge, incident.seen
    graph, feeds = judge.case
    # Only a tool that lowers models itself needs the case, and a user's may not fit in a call.
    if sum(x.nbytes for x in judge.case.leaves.values()) <= MAX_TENSOR_BYTES:
        model = to_model(graph).SerializeToString()
        tool = backend.tool.describe(backend.overlay, model=model, inputs=dict(feeds))
    else:
        tool = backend.tool.describe(backend.overlay)
    expectations = map(judge.expectation, range(len(judge.ports)))
    arguments = {"feeds": feeds} if judge.forward is judge else judge.arguments
    given = "".join(f"{name} = {_argument(value)}\n" for name, value in arguments.items())
    case = (
        f"{model_source(graph)}\n{given}"
        f"names = {[port.name for port in judge.ports]!r}\n"
        "# For each output: the right value, the allowed error, and which elements are fixed.\n"
        f"expected = [{_lines(list(map(_expectation, expectations)))}]"
    )
    source = tool.reproducer.source or "raise RuntimeError('this tool supplies no reproducer')"
    source = pruned(f"{PREAMBLE}\n{source}", judge.function)
    # Once it is fixed, the model may still take as long as the run allowed it.
    hang_seconds = max(_HANG_SECONDS, int(seen.seconds))
    return _TEMPLATE.substitute(
        tool=repr(tool.name).replace('"', ""),
        call=f"{judge.function}(model, {', '.join(arguments)})",
        timeout=hang_seconds if seen.verdict == Verdict.TIMEOUT else _PATIENT_SECONDS,
        memory=_LEAK_GIB if seen.verdict == Verdict.CRASH else _AMPLE_GIB,
        refusal=repr(None if seen.false_refusal else tool.reproducer.refusal_pattern),
        setup=indent("\n".join([source, UNPACK * ("unpack(" in case), case]), "    "),
    )


def _argument(value: object) -> str:
    if not isinstance(value, Mapping):
        return repr(value)
    return f"{{{_lines([f'{name!r}: {array_source(x)}' for name, x in value.items()])}}}"


def _lines(items: list[str]) -> str:
    return "".join(f"\n    {item}," for item in items) + "\n"


def _expectation(expected: Expectation | None) -> str:
    if expected is None:
        return "(None, 0, False)"
    value, allowance, decided = expected
    allowed = array_source(_rounded_up(allowance)) if allowance.any() else "0"
    mask = "True" if decided.all() else array_source(decided)
    return f"(\n        {array_source(value)},\n        {allowed},\n        {mask},\n    )"


def _rounded_up(allowance: np.ndarray) -> np.ndarray:
    """Three digits are easier to read, and still never accuse what the judge allows."""
    rounded = [float(f"{x * 1.006:.3g}") for x in allowance.flat]
    return np.reshape(rounded, allowance.shape)
