"""Weighs what the judge, the supplied outputs and the other tools say about one example."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from diffbench.evals.backend import Observation
from diffbench.evals.uploads import Example
from diffbench.graphs.declaration import OLDEST_OPSET
from diffbench.graphs.inputs import broken_formula, fits
from diffbench.graphs.judge import Agreement, describe_gap
from diffbench.sdk.verdicts import Verdict

Observations = Mapping[str, Observation]


class Ruling(NamedTuple):
    observed: Observations
    # What is wrong although no tool can be blamed for it.
    differences: list[str]
    # How close the tools that stay undecided are to each other.
    closeness: list[str]


def arbitrate(example: Example, raw: Observations) -> Ruling:
    """`raw` holds each tool's answer, by label, with only the judge's verdict on its outputs."""
    ran = [label for label, seen in raw.items() if seen.outputs is not None]
    observed, differences = {}, []
    for label, seen in raw.items():
        if seen.outputs is not None:
            seen = _with_outputs_judged(example, seen)
        elif doubt := _doubt(example, seen, bool(ran)):
            if ran and _may_be_the_inputs(example, seen):
                differences.append(
                    f"{label} and {ran[0]} disagree: only {ran[0]} runs it on these inputs."
                )
            seen = replace(seen, verdict=Verdict.UNDECIDED, message=f"{seen.message}\n{doubt}")
        observed[label] = seen
    unaccused = {
        label: seen.outputs
        for label, seen in observed.items()
        if seen.outputs is not None and not seen.verdict.accuses
    }
    differences += _among_tools(example, unaccused)
    if example.supplied_outputs:
        differences += _against_supplied(example, unaccused)
    undecided = {k: v for k, v in unaccused.items() if observed[k].verdict == Verdict.UNDECIDED}
    return Ruling(observed, differences, list(_closeness(example, undecided)))


def _doubt(example: Example, seen: Observation, someone_ran: bool) -> str:
    """Why a failure may not be the tool's fault."""
    is_error = seen.verdict == Verdict.ERROR and not seen.false_refusal
    if is_error and (objection := example.objection() or example.strict_objection()):
        return f"ONNX's checker rejects the model too: {objection}"
    if excuse := broken_lengths(example, seen):
        return excuse
    if _may_be_the_inputs(example, seen):
        return "The judge could not validate the inputs, so they may be at fault."
    if is_error and _is_unvalidated(example) and not someone_ran:
        return "No tool ran it and the judge cannot, so the model or its inputs may be at fault."
    return ""


def broken_lengths(example: Example, seen: Observation) -> str:
    """A tool may insist on what the model declares, such as that a length is `2*batch`."""
    failed = seen.verdict in (Verdict.ERROR, Verdict.CRASH) and seen.stage == "run"
    broken = broken_formula(example.judge.case) if failed else ""
    return broken and f"The inputs break the model's declared lengths: {broken}."


def _is_unvalidated(example: Example) -> bool:
    """Supplied outputs show that something has run the model on these inputs."""
    return bool(example.judge.unknown_operators) and not example.supplied_outputs


def _may_be_the_inputs(example: Example, seen: Observation) -> bool:
    failed = seen.verdict in (Verdict.ERROR, Verdict.CRASH) and not seen.false_refusal
    return failed and seen.stage == "run" and _is_unvalidated(example)


def _with_outputs_judged(example: Example, seen: Observation) -> Observation:
    judge, outputs = example.judge, seen.outputs or []
    if seen.verdict.accuses:
        return seen
    if seen.verdict == Verdict.UNDECIDED and not judge.decided and not judge.invalid:
        message = f"No output values were decided: {judge.why_undecided}."
        if judge.unknown_operators and (opset := judge.case.graph.opset) < OLDEST_OPSET:
            message += f" The model has opset {opset}; export it with {OLDEST_OPSET} or later."
        seen = replace(seen, message=message)
    trusted = _trusted_outputs(example)
    supplied = _overlaid(example, trusted, outputs)
    if difference := judge.unexplained_difference(outputs, supplied):
        message = f"It differs from the supplied outputs: {difference}"
        return replace(seen, verdict=_kind_of_difference(outputs, supplied), message=message)
    if not trusted:
        return seen
    unchecked = [
        port.name
        for index, port in enumerate(judge.case.graph.outputs)
        if port.name not in trusted and not ((e := judge.expectation(index)) and e.decided.all())
    ]
    if not unchecked:
        return replace(seen, verdict=Verdict.OK, message="It matches the supplied outputs.")
    message = f"It matches the supplied {', '.join(trusted)}. Undecided: {', '.join(unchecked)}."
    return replace(seen, message=message)


def _trusted_outputs(example: Example) -> dict[str, Any]:
    """The supplied outputs that decide, in the judge's place, whether a tool is right."""
    judge, supplied = example.judge, example.supplied_outputs
    return {
        port.name: supplied[port.name]
        for port in judge.case.graph.outputs
        if port.name in supplied
        and judge.agreements.get(port.name) is Agreement.CLOSE
        and fits(port, supplied[port.name])
    }


def _overlaid(example: Example, named: Mapping[str, Any], others: Sequence[Any]) -> list[Any]:
    ports = example.judge.case.graph.outputs
    return [named.get(port.name, x) for port, x in zip(ports, others, strict=True)]


def _kind_of_difference(outputs: Sequence[Any], supplied: Sequence[Any]) -> Verdict:
    for aspect, verdict in (("shape", Verdict.WRONG_SHAPE), ("dtype", Verdict.WRONG_DTYPE)):
        pairs = zip(outputs, supplied, strict=True)
        if any(getattr(a, aspect, None) != getattr(b, aspect, None) for a, b in pairs):
            return verdict
    return Verdict.WRONG_RESULT


def _among_tools(example: Example, outputs: Mapping[str, list[Any]]) -> Iterator[str]:
    judge = example.judge
    for a, b in combinations(outputs, 2):
        if difference := judge.unexplained_difference(outputs[a], outputs[b]):
            yield f"{a} and {b} disagree: {difference}"
    for label, own in outputs.items():
        if difference := judge.beyond_rounding(own):
            yield f"{label} and the judge's estimate disagree: {difference}"


def _against_supplied(example: Example, outputs: Mapping[str, list[Any]]) -> Iterator[str]:
    judge, supplied = example.judge, example.supplied_outputs
    expectations = map(judge.expectation, range(len(judge.case.graph.outputs)))
    # Any tensor will do where the judge expects nothing.
    filler = next(iter(supplied.values()))
    whole = _overlaid(example, supplied, [e.value if e else filler for e in expectations])
    judgement = judge.compare(whole)
    if Verdict(judgement.verdict).accuses:
        yield f"The supplied outputs are wrong: {judgement.detail}"
    elif difference := judge.beyond_rounding(whole):
        yield f"The supplied outputs and the judge's estimate disagree: {difference}"
    for label, own in outputs.items():
        if difference := judge.unexplained_difference(own, _overlaid(example, supplied, own)):
            yield f"{label} and the supplied outputs disagree: {difference}"


def _closeness(example: Example, outputs: Mapping[str, list[Any]]) -> Iterator[str]:
    names = [port.name for port in example.judge.case.graph.outputs]
    for a, b in combinations(outputs, 2):
        if gaps := list(filter(None, map(describe_gap, names, outputs[a], outputs[b]))):
            yield f"Between {a} and {b}, {'; '.join(gaps)}."
