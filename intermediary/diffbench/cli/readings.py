"""Stored figures and verdicts in words."""

from diffbench.sdk.metric_names import PEAK_MEMORY
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2

_MESSAGE_CHARACTERS = 200


def unit_of(metric: str) -> str:
    return "bytes" if metric == PEAK_MEMORY else "nanoseconds"


def verdict_name(number: tool_pb2.Verdict.ValueType) -> str | None:
    return Verdict.from_wire(number).value if number else None


def brief(message: str) -> str:
    """For a cell. A compiler's message can run to pages."""
    line = message.strip().partition("\n")[0]
    return line if len(line) <= _MESSAGE_CHARACTERS else f"{line[:_MESSAGE_CHARACTERS]}..."
