"""Which operator an ONNX conformance case tests. The store has only the case's name."""

import re
from functools import cache

import onnx.defs

# These cases spell an operator out in others, so they say nothing about the operator itself.
EXPANDED = "Function bodies"
OTHER = "Other"

_PREFIX = re.compile(r"test_(ai_onnx_ml_|basic_|simple_|training_|nesterov_)?")
# Where ONNX's name for a case does not start with that of its operator.
_ALIASES = {
    "(constant|edge|negative|reflect|wrap)_pad": "Pad",
    "batchnorm": "BatchNormalization",
    "greater_equal": "GreaterOrEqual",
    "instancenorm": "InstanceNormalization",
    "l[12]normalization": "LpNormalization",
    "less_equal": "LessOrEqual",
    "mvn": "MeanVarianceNormalization",
    "nllloss": "NegativeLogLikelihoodLoss",
    "sce": "SoftmaxCrossEntropyLoss",
    "strnormalizer": "StringNormalizer",
    "tri[lu]": "Trilu",
}


@cache
def _by_lower_name() -> dict[str, str]:
    return {schema.name.lower(): schema.name for schema in onnx.defs.get_all_schemas()}


def operator_of(case: str) -> str:
    if "_expanded" in case:
        return EXPANDED
    name = _PREFIX.sub("", case.lower(), count=1)
    for pattern, operator in _ALIASES.items():
        if re.match(pattern, name):
            return operator
    words, known = name.split("_"), _by_lower_name()
    for length in range(len(words), 0, -1):
        # A rank or an opset may follow, as in test_and2d and test_loop11.
        key = "".join(words[:length])
        if found := known.get(key) or known.get(re.sub(r"\d+d?$", "", key)):
            return found
    return OTHER
