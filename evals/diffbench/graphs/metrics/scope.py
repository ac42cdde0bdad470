"""What full coverage would be: which operator types, and which numbers of inputs."""

from collections.abc import Set
from functools import cache

from diffbench.graphs.schema import schema_of
from diffbench.graphs.settings import DEFAULT_OPSETS, GENDICE, operator_set

# ONNX gives a variadic operator a limit of 2**31 - 1 inputs.
_VARIADIC = 1 << 30


def measured_operators(text: str) -> tuple[str, ...]:
    """`operator_set`, except that "all" leaves out those too new for any opset that is drawn."""
    return tuple(op for op in operator_set(text) if text != "all" or _input_counts(op))


def input_coverage(op: str, seen: Set[int], max_inputs: int) -> float:
    """The share of the allowed input counts that are among those seen."""
    counts = _input_counts(op)
    if counts and counts.stop > _VARIADIC:
        counts = range(counts.start, max(max_inputs, counts.start) + 1)
    elif not counts or (op in GENDICE and op != "Gemm"):
        # GenDice asks one count of Conv and of each reduction, although ONNX now allows two.
        return float(bool(seen))
    return sum(count in counts for count in seen) / len(counts)


@cache
def _input_counts(op: str) -> range:
    """In any opset. Empty for an operator that ONNX does not define."""
    spans = [schema.input_counts for opset in DEFAULT_OPSETS if (schema := schema_of(op, opset))]
    return range(min(s.start for s in spans), max(s.stop for s in spans)) if spans else range(0)
