"""The two kinds of run that a campaign across machines is made of."""

import pytest

from diffbench.sdk.errors import BadInput
from diffbench.sdk.values import decode_struct, encode_struct
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, result_pb2
from diffbench.v1.intermediary_pb2 import Event, RunFinished, RunStarted
from diffbench.v1.result_pb2 import Finding, Participant

RECIPE = {"ops": "Relu,Neg", "max_nodes": 2, "seed": 1}


def work(run, events, job, start, stop):
    """The job's events until it has handed in all of the range."""
    seen = []
    while start < stop:
        run.notify(job, [encode_struct({"range": [start, stop], "seconds": None})])
        while not (event := next(events)).HasField("report"):
            seen.append(event)
        (tested,) = decode_struct(event.report)["tested"]
        assert (event.job, tested[0]) == (job, start)
        start = tested[1]
    return seen


def test_a_driven_job_that_hears_of_a_finding_only_counts_it(bench):
    run = bench.run("fuzz", ["planted:fault=exception"], {"recipe": RECIPE}, driven=True)
    events = iter(run)
    assert next(events).started.jobs == 2
    first = work(run, events, 0, 0, 6)
    (written,) = [event.finding for event in first if event.finding.artifacts]
    notices = [event.notice for event in first if "written" in event.notice.fields]
    run.notify(1, notices)
    met = [event.finding for event in work(run, events, 1, 0, 6) if event.HasField("finding")]
    assert met and {(finding.id, bool(finding.artifacts)) for finding in met} == {
        (written.id, False)
    }
    with pytest.raises(BadInput, match="no driven job 2"):
        run.notify(2, notices)
    run.stop()
    assert run.wait().counters["models"] == 12
    assert not bench.findings(run.id)


def test_only_a_campaign_is_driven(bench):
    with pytest.raises(BadInput, match="not a campaign"):
        bench.run("hello", ["manual"], driven=True).wait()


def record(bench, *events, mode=eval_pb2.MODE_CAMPAIGN):
    started = RunStarted(eval="elsewhere", eval_id="e", mode=mode, tools=[Participant(label="t")])
    return bench.record(started, {}, events)


def found(name, *aliases, tool="t"):
    verdict = Verdict.CRASH.wire
    return Event(finding=Finding(id=name, aliases=aliases, tool=tool, count=1, verdict=verdict))


def test_a_recorded_run_merges_its_findings(bench):
    end = Event(finished=RunFinished(outcome=result_pb2.OUTCOME_SUCCESS))
    run = record(bench, found("a"), found("b", "a"), found("c"), found("b"), end)
    assert run.wait().outcome == result_pb2.OUTCOME_INVALID
    assert [(f.id, f.count) for f in bench.findings(run.id)] == [("a", 3), ("c", 1)]


def test_a_recorded_run_that_breaks_off_keeps_its_findings(bench):
    run = record(bench, found("a"))
    assert run.wait().outcome == result_pb2.OUTCOME_INTERRUPT
    assert len(bench.findings(run.id)) == 1
    run = record(bench, found("a"), found("b", tool="stranger"))
    with pytest.raises(BadInput, match="one of its tools"):
        run.wait()
    assert len(bench.findings(run.id)) == 1


def test_only_a_campaign_is_recorded(bench):
    with pytest.raises(BadInput, match="only a campaign"):
        record(bench, mode=eval_pb2.MODE_TIMED).wait()
