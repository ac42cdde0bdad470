"""Writes a run's events as a log in either of GradBench's formats. The rounds must be whole."""

from typing import IO

from diffbench.intermediary.bridge import json_text, writing
from diffbench.intermediary.bridge.writing import Fields, Script
from diffbench.sdk import values
from diffbench.sdk.verdicts import CUT_SHORT, Verdict
from diffbench.v1.intermediary_pb2 import Event, RoundRecord
from diffbench.v1.result_pb2 import Analysis


class CurrentTranscript:
    """JSON lines: each message and each response, with its time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._script = Script(is_original=False)

    def write(self, event: Event) -> None:
        began = now = event.elapsed_nanoseconds
        message: Fields | None = None
        response: Fields | None = None
        if event.HasField("started"):
            message = self._script.start(event.started.eval)
            response = {"id": message["id"], "tool": event.started.tools[0].description.name}
        elif event.HasField("round"):
            message, response = _exchange(self._script, event.round)
            began -= event.round.nanoseconds
        elif event.HasField("analysis") and (message := _analysis(self._script, event.analysis)):
            response = {"id": message["id"]}
        for time, key, fields in ((began, "message", message), (now, "response", response)):
            if fields:
                self._file.write(json_text.dump({"elapsed": {"nanoseconds": time}, key: fields}))
                self._file.write(b"\n")
        self._file.flush()

    def close(self) -> None:
        pass


class OriginalTranscript:
    """One JSON array of rounds. It is whole once it is closed, however the run ended."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._script = Script(is_original=True)
        # The last round stays open for its analysis.
        self._open: Fields | None = None
        self._separator = b"\n"
        file.write(b"[")

    def write(self, event: Event) -> None:
        if event.HasField("round"):
            message, response = _exchange(self._script, event.round)
            answered = {"response": response} if response else {}
            self._begin({"message": message, "nanoseconds": event.round.nanoseconds, **answered})
        elif event.HasField("analysis"):
            analysis = _analysis(self._script, event.analysis)
            if analysis and self._open and self._open["message"]["id"] == analysis["id"]:
                self._open["analysis"] = analysis
        elif event.finished.outcome and event.finished.outcome not in CUT_SHORT:
            self._begin({"message": self._script.end()})

    def close(self) -> None:
        self._begin(None)
        self._file.write(b"\n]\n")

    def _begin(self, round_: Fields | None) -> None:
        if self._open:
            self._file.write(self._separator + json_text.dump(self._open))
            self._separator = b",\n"
        self._open = round_


def _exchange(script: Script, round_: RoundRecord) -> tuple[Fields, Fields | None]:
    failure = round_.failure if round_.HasField("failure") else None
    samples = {timing.name: timing.nanoseconds for timing in round_.timings}
    if round_.function:
        argument, output = values.decode(round_.input), values.decode(round_.output)
        message = script.evaluate(
            round_.id, round_.module, round_.function, argument, round_.description
        )
        response = writing.evaluated(message["id"], failure, samples, output, script.is_original)
    else:
        message = script.define(round_.module)
        response = writing.defined(message["id"], failure, samples)
    return message, None if round_.unanswered else response


def _analysis(script: Script, analysis: Analysis) -> Fields | None:
    return script.analysis(analysis.round_id, Verdict.from_wire(analysis.verdict), analysis.message)
