"""How a tool failed, without what varies from model to model."""

import re
from typing import NamedTuple

from diffbench.evals.backend import Observation
from diffbench.graphs.ir import Graph
from diffbench.sdk.verdicts import Verdict

# Applied in order. Changing a rule changes the IDs of findings.
_MASKS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # ONNX Runtime's status prefix, and the source line and C++ signature before its message.
        (r"\[ONNXRuntimeError\] : \d+ : ", ""),
        (r"\S+\.(?:cc|cpp|cu|h|hpp):\d+ (?:[^()]*\(.*?\)(?: const)?(?: \[with .*?\])? )?", ""),
        (r"0x[0-9a-f]+", "N"),
        # Quoted and bracketed names: of an intrinsic, a class, or the operator that a fusion made.
        (r"\"[^\"]*\"|(?<!\w)'[^']*'|(?<= )\(\w+\)", "NAME"),
        # The sentences after the first describe the model.
        (r"(?<!node)\. (?!Name:)[A-Z].*", ""),
        # Any element type, as NumPy, ONNX and C++ spell it.
        (r"(?i)\b(?:b?float|u?int|[fiu](?=\d))\d*(?:_t)?\b|\b(?:double|bool|MLFloat16)\b", "TYPE"),
        (r"-?\b\d+(?:\.\d+)?(?:e[-+]?\d+)?\b", "N"),
        # Compilers number the values that they make.
        (r"(?<=[A-Za-z_])\d+\b", ""),
        (r"T\.TYPE\(N\)", "N"),
        # A shape, whatever its rank.
        (r"[(\[{]\s*(?:(?:N|NAME|\?)\s*,?\s*)*[)\]}]", "[]"),
    )
]
# What follows is mostly a dump of the model in the tool's own notation.
_KEPT_CHARACTERS = 110
_READ_CHARACTERS = 2000
# What goes wrong for one of these goes wrong for its twin.
_EXTREMES = re.compile(r"(?<![A-Za-z])(?:min|max)(?![a-z])")
_WORD = re.compile(r"[\w/.]+")


class Symptom(NamedTuple):
    verdict: Verdict
    stage: str
    # Empty for a wrong output or a hang, which say nothing about their cause.
    error: str
    origin: str


def symptom(seen: Observation, graph: Graph) -> Symptom:
    if seen.outputs is not None or seen.verdict == Verdict.TIMEOUT:
        return Symptom(seen.verdict, seen.stage, "", "")
    names = {name for node in graph.nodes for name in (*node.inputs, *node.outputs)}
    return Symptom(
        seen.verdict, seen.stage, masked(seen.message, names), _EXTREMES.sub("extreme", seen.origin)
    )


def masked(message: str, names: set[str]) -> str:
    """`names` are the model's tensors."""
    text = " ".join(message[:_READ_CHARACTERS].split())
    # A user's tensor may be called "input" or "a", which the message uses as a plain word.
    text = _WORD.sub(lambda w: "NAME" if w[0] in names and not w[0].isalpha() else w[0], text)
    for pattern, replacement in _MASKS:
        text = pattern.sub(replacement, text)
    return _EXTREMES.sub("extreme", text)[:_KEPT_CHARACTERS]
