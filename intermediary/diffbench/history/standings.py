"""How a run ended for each of its tools. A round that fails often leaves no result to say so."""

from collections import defaultdict
from typing import NamedTuple

from diffbench.sdk.verdicts import CUT_SHORT, SEVERITY, outcome_name, outcome_of
from diffbench.v1 import result_pb2 as pb
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.v1.intermediary_pb2 import Event, RoundRecord, RunFinished, RunStarted

_FAILED = (pb.OUTCOME_ERROR, pb.OUTCOME_TIMEOUT, pb.OUTCOME_UNDEFINED, pb.OUTCOME_FAILURE)


class Standing(NamedTuple):
    outcome: str
    # A failure that no result records, or nothing.
    failure: str


class Standings:
    def __init__(self, started: RunStarted) -> None:
        self._is_timed = started.mode == MODE_TIMED
        self._is_alone = len(started.tools) == 1
        self._outcomes: defaultdict[str, set[pb.Outcome.ValueType]] = defaultdict(set)
        # Failed rounds that the eval has not judged.
        self._unjudged: dict[int, RoundRecord] = {}

    def take(self, event: Event) -> None:
        match event.WhichOneof("kind"):
            case "round":
                round_ = event.round
                # In other modes an eval provokes failures on purpose, as when it reduces a model.
                if round_.unanswered or (self._is_timed and round_.HasField("failure")):
                    self._unjudged[round_.id] = round_
                    self._outcomes[round_.tool].add(outcome_of(round_))
            case "analysis":
                self._unjudged.pop(event.analysis.round_id, None)
            case "finding":
                self.accuse(event.finding.tool)

    def accuse(self, tool: str) -> None:
        self._outcomes[tool].add(pb.OUTCOME_INVALID)

    def of(self, tool: str, finished: RunFinished) -> Standing:
        own = self._outcomes[tool]
        if self._is_alone:
            outcome = finished.outcome
        else:
            shared = finished.outcome if finished.outcome in CUT_SHORT else pb.OUTCOME_SUCCESS
            if shared not in own and any(shared in other for other in self._outcomes.values()):
                shared = pb.OUTCOME_INTERRUPT
            outcome = min(own | {shared}, key=SEVERITY.index)
        name = outcome_name(outcome)
        failed = [round_ for round_ in self._unjudged.values() if round_.tool == tool]
        if finished.outage:
            failed = [round_ for round_ in failed if round_.HasField("failure")]
        if failed:
            round_ = failed[-1] if failed[-1].unanswered else failed[0]
            call = f"{round_.function or 'define'} {round_.description}".rstrip()
            return Standing(name, f"{call}: {round_.failure.message or finished.message or name}")
        if outcome in _FAILED and outcome not in own and not finished.outage:
            return Standing(name, finished.message or f"the run's outcome is {name}")
        return Standing(name, "")
