"""Finished runs with chosen results, to put in a store."""

import random
from datetime import UTC, datetime, timedelta

from diffbench.history.importing import import_run
from diffbench.history.recorder import Result
from diffbench.sdk.values import encode_struct
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, result_pb2
from diffbench.v1.history_pb2 import Machine
from diffbench.v1.intermediary_pb2 import Event, RoundRecord, RunFinished, RunStarted
from diffbench.v1.result_pb2 import BenchmarkCase, Participant
from diffbench.v1.tool_pb2 import DescribeResponse, Failure, Timing

FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)


def case(name, model=None, **identifiers):
    """The model's ID is the name, unless it is given."""
    usual = {"model_id": model or name, "input_id": "input", "expected_output_id": "output"}
    return BenchmarkCase(name=name, identifiers=encode_struct(usual | identifiers))


def tool(label="ort", version="1.0", *, id=None, threads=1):
    name = id or label.partition(":")[0]
    return Participant(
        label=label, description=DescribeResponse(id=name, version=version, threads=threads)
    )


def result(benchmark, outcome=10.0, tool="ort", message="", **fields):
    """`outcome` is a verdict, or the milliseconds of a valid result."""
    is_verdict = isinstance(outcome, str)
    centre = 1e6 * (10 if is_verdict else outcome)
    samples = [round(centre * (1 + step / 1000)) for step in range(-10, 11)]
    return Result(
        benchmark=case(benchmark) if isinstance(benchmark, str) else benchmark,
        tool=tool,
        verdict=Verdict(outcome if is_verdict else "ok").wire,
        message=message,
        **{"timings": [Timing(name="run", nanoseconds=samples)]} | fields,
    )


def jitter(milliseconds, seed):
    """With 0.5% of noise between runs."""
    return milliseconds * random.Random(seed).gauss(1, 0.005)


def failed_round(verdict, message, tool="ort", id=1):
    failure = Failure(verdict=Verdict(verdict).wire, message=message)
    record = RoundRecord(id=id, tool=tool, function="run", description="big", failure=failure)
    record.unanswered = verdict == "timeout"
    return Event(round=record)


def run(day, *results, events=(), outcome="success", machine="box", mode="timed", **started):
    """The events and results of a run that starts so many days after the first."""
    started = {"eval": "latency", "tools": [tool()]} | started
    first = RunStarted(
        started_at=(FIRST_DAY + timedelta(days=day)).isoformat(),
        mode=eval_pb2.Mode.Value(f"MODE_{mode.upper()}"),
        machine=Machine(name=machine),
        **{"eval_id": started["eval"]} | started,
    )
    last = RunFinished(outcome=result_pb2.Outcome.Value(f"OUTCOME_{outcome.upper()}"))
    return [Event(started=first), *events, Event(finished=last)], results


def add(store, *arguments, **keywords):
    """Stores a `run`, and returns its ID."""
    return import_run(store, *run(*arguments, **keywords)).run_id
