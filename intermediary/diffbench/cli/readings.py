"""Stored figures and verdicts in words."""

from diffbench.sdk.units import duration, memory
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2

_MESSAGE_CHARACTERS = 200


def unit_of(metric: str) -> str:
    return "bytes" if metric == "peak_memory" else "nanoseconds"


def amount(metric: str, value: float) -> str:
    return memory(value) if unit_of(metric) == "bytes" else duration(value)


def shift(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if ratio < 2 else f"x{ratio:,.1f}"


def verdict_name(number: tool_pb2.Verdict.ValueType) -> str | None:
    return Verdict.from_wire(number).value if number else None


def brief(message: str) -> str:
    """For a cell. A compiler's message can run to pages."""
    line = message.strip().partition("\n")[0]
    return line if len(line) <= _MESSAGE_CHARACTERS else f"{line[:_MESSAGE_CHARACTERS]}..."
