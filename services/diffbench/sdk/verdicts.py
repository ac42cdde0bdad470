"""Verdicts, outcomes and changes under the names that people and scripts see."""

from enum import StrEnum
from typing import TYPE_CHECKING, Self

from diffbench.v1 import history_pb2, result_pb2, tool_pb2

if TYPE_CHECKING:
    from diffbench.v1.intermediary_pb2 import RoundRecord

# GradBench's order: the first that applies is the run's outcome.
SEVERITY = (
    result_pb2.OUTCOME_ERROR,
    result_pb2.OUTCOME_TIMEOUT,
    result_pb2.OUTCOME_INTERRUPT,
    result_pb2.OUTCOME_UNDEFINED,
    result_pb2.OUTCOME_FAILURE,
    result_pb2.OUTCOME_INVALID,
    result_pb2.OUTCOME_SUCCESS,
)
# The outcomes of a run whose eval did not reach its end.
CUT_SHORT = (result_pb2.OUTCOME_ERROR, result_pb2.OUTCOME_TIMEOUT, result_pb2.OUTCOME_INTERRUPT)


class Verdict(StrEnum):
    OK = "ok"
    WRONG_RESULT = "wrong-result"
    WRONG_SHAPE = "wrong-shape"
    WRONG_DTYPE = "wrong-dtype"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    UNDECIDED = "undecided"

    @property
    def accuses(self) -> bool:
        return self not in (Verdict.OK, Verdict.UNSUPPORTED, Verdict.UNDECIDED)

    @property
    def wire(self) -> tool_pb2.Verdict.ValueType:
        return tool_pb2.Verdict.Value(f"VERDICT_{self.name}")

    @classmethod
    def from_wire(cls, number: tool_pb2.Verdict.ValueType) -> Self:
        return cls[tool_pb2.Verdict.Name(number).removeprefix("VERDICT_")]


def outcome_of(failed: "RoundRecord") -> result_pb2.Outcome.ValueType:
    """What a round that failed, or got no answer, makes of its run."""
    if failed.failure.verdict == Verdict.TIMEOUT.wire:
        return result_pb2.OUTCOME_TIMEOUT
    if failed.unanswered:
        return result_pb2.OUTCOME_ERROR
    return result_pb2.OUTCOME_FAILURE if failed.function else result_pb2.OUTCOME_UNDEFINED


def outcome_name(outcome: result_pb2.Outcome.ValueType) -> str:
    return result_pb2.Outcome.Name(outcome).removeprefix("OUTCOME_").lower()


def change_name(change: history_pb2.Change.ValueType) -> str:
    return history_pb2.Change.Name(change).removeprefix("CHANGE_").lower().replace("_", "-")
