"""Words messages and responses in either dialect."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from diffbench.intermediary.bridge.reading import Id
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.tool_pb2 import Failure

Fields = dict[str, Any]
Samples = Mapping[str, Sequence[int]]


class Script:
    """Numbers and words the eval's side of one conversation."""

    def __init__(self, is_original: bool) -> None:
        self.is_original = is_original
        self._ids = itertools.count()
        self._id_of_round: dict[int, int] = {}
        self._validations: list[Fields] = []

    def start(self, eval_name: str) -> Fields:
        """Only the current dialect has it."""
        return self._message("start", eval=eval_name)

    def define(self, module: str) -> Fields:
        return self._message("define", module=module)

    def evaluate(
        self, round_id: int, module: str, function: str, argument: object, description: str
    ) -> Fields:
        if self.is_original:
            message = self._message("evaluate", module=module, name=function, input=argument)
        else:
            message = self._message("evaluate", module=module, function=function, input=argument)
            message |= {"description": description} if description else {}
        self._id_of_round[round_id] = message["id"]
        return message

    def analysis(self, round_id: int, verdict: Verdict, text: str) -> Fields | None:
        """None for a round that was no evaluate. GradBench calls what it did not check valid."""
        if (of := self._id_of_round.pop(round_id, None)) is None:
            return None
        valid = not verdict.accuses
        error = {"error": text} if text and not valid else {}
        if not self.is_original:
            return self._message("analysis", of=of, valid=valid, **error)
        self._validations.append({"id": of, "correct": valid, **error})
        return {"id": of, "kind": "analysis", "correct": valid, **error}

    def end(self) -> Fields:
        """Only the original dialect has it."""
        return self._message("end", validations=self._validations)

    def _message(self, kind: str, **fields: object) -> Fields:
        return {"id": next(self._ids), "kind": kind, **fields}


def defined(id_: Id, failure: Failure | None, samples: Samples) -> Fields:
    response: Fields = {"id": id_, "success": failure is None}
    if failure:
        response["error"] = failure.message
    if samples:
        response["timings"] = [
            {"name": name, "nanoseconds": sample} for name in samples for sample in samples[name]
        ]
    return response


def evaluated(
    id_: Id, failure: Failure | None, samples: Samples, output: object, is_original: bool
) -> Fields:
    if not is_original:
        return defined(id_, failure, samples) | ({} if failure else {"output": output})
    # This dialect has one number for each name, and no word for a failure.
    medians = {name: statistics.median_low(samples[name]) for name in samples if samples[name]}
    error = {"error": failure.message} if failure else {}
    return {"id": id_, "output": output, "nanoseconds": medians, **error}
