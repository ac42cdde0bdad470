"""The intermediary, between services that this process serves over real gRPC."""

import threading
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from diffbench.evals.autodiff.hello import Hello
from diffbench.history.store import Store
from diffbench.intermediary import journal
from diffbench.sdk import values, wire
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput
from diffbench.sdk.identity import benchmark_case
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1 import eval_pb2, tool_pb2
from diffbench.v1.result_pb2 import Finding
from history.made_up import case
from intermediary.rig import Bare, Squarer, eval_of, serving_bare


@pytest.mark.parametrize(
    ("square", "outcome"),
    [
        (lambda x: x * x, "success"),
        (None, "undefined"),
        (lambda x: 1 / 0, "failure"),
        (lambda x: x * x * 1.001, "invalid"),
        (lambda x: float("nan"), "invalid"),
        (lambda x: "one", "invalid"),
        (lambda x: time.sleep(4), "timeout"),
    ],
)
def test_outcomes(start, square, outcome):
    client = start(Hello, Squarer(square))
    finished = client.run("e", ["t"], timeout_seconds=0.5 if outcome == "timeout" else 0).wait()
    assert outcome_name(finished.outcome) == outcome
    assert client.runs()[0].outcome == finished.outcome


@pytest.mark.parametrize(("own", "given"), [(0.5, 0), (60, 0.5)])
def test_an_evals_own_limit_holds_unless_the_client_sets_one(start, own, given):
    client = start(type("E", (Hello,), {"timeout_seconds": own}), Squarer(lambda x: time.sleep(4)))
    assert outcome_name(client.run("e", ["t"], timeout_seconds=given).wait().outcome) == "timeout"


def test_rounds_are_timed_from_both_sides_logged_and_stored(start):
    client = start(Hello, Squarer())
    run = client.run("e", ["t"])
    events = list(run)
    assert client.log(run.id) == events
    results = client.results(run.id)
    assert [r.benchmark.name for r in results] == [c.name for c in events[0].started.cases]
    assert all(0 < r.timings[0].nanoseconds[0] < r.nanoseconds for r in results)
    identifiers = values.decode_struct(results[0].benchmark.identifiers)
    assert set(identifiers) == {
        *("model_id", "input_id", "expected_output_id", "target_device_id", "tool_id")
    }


def analyse_squares(session, cases):
    for one in cases:
        answer = session.tools[0].evaluate(tool_pb2.Module(name="m"), "square", 2)
        session.analyse(answer.round_id, one, Verdict.OK)


def test_quick_results_share_a_transaction_and_a_bad_one_takes_none_with_it(start, monkeypatch):
    def counted(store, run, events, *results):
        batches.append(len(results))
        add_events(store, run, events, *results)

    batches, add_events = [], Store.add_events
    monkeypatch.setattr(Store, "add_events", counted)
    monkeypatch.setattr(journal, "_BATCH_SECONDS", 600)
    cases = [
        *map(case, "abcd"),
        benchmark_case("e", model_id=b"", input_id=1, expected_output_id=1),
    ]
    client = start(eval_of(lambda session: analyse_squares(session, cases)), Squarer())
    with pytest.raises(BadInput, match="not made of strings and numbers"):
        (run := client.run("e", ["t"])).wait()
    assert [result.benchmark.name for result in client.results(run.id)] == [*"abcd"]
    assert batches == [1, 3]


def test_a_quick_result_is_stored_even_if_nothing_follows_it(start, monkeypatch):
    def body(session):
        analyse_squares(session, map(case, "ab"))
        session.stopping.wait()

    monkeypatch.setattr(journal, "_BATCH_SECONDS", 0.3)
    client = start(eval_of(body), Squarer())
    run = client.run("e", ["t"])
    next(event for event in run if event.analysis.benchmark.name == "b")
    assert len(client.results(run.id)) == 2


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("nope", ["t"]), "no eval 'nope'"),
        (("e", ["nope"]), "no tool 'nope'"),
        (("e", ["t:python=/bin/sh"]), "no tool 't:python=/bin/sh'"),
        (("e", ["t:speed=fast"]), "no setting 'speed'"),
        (("e", ["t", "t"]), "twice"),
        (("e", []), "at least one tool"),
        (("e", ["t"], {"colour": 1}), "unknown field `colour`"),
    ],
)
def test_a_bad_request_is_refused_and_stores_nothing(start, arguments, reason):
    client = start(Hello, Squarer())
    with pytest.raises(BadInput, match=reason):
        client.run(*arguments).wait()
    assert client.runs() == []


def test_an_eval_that_raises_is_an_error_of_the_bench(start):
    finished = start(eval_of(lambda session: {}["key"]), Squarer()).run("e", ["t"]).wait()
    assert outcome_name(finished.outcome) == "error"
    assert "KeyError" in finished.message


def test_jobs_share_notices_and_their_findings_and_counters_are_merged(start):
    def body(session):
        session.share({"from": session.job})
        while not (heard := list(session.notices())):
            time.sleep(0.01)
        session.progress({"heard": heard[0]["from"] + 1})
        session.add_finding(Finding(id=f"own {session.job}", aliases=["shared"], count=2))

    client = start(eval_of(body, eval_pb2.MODE_CAMPAIGN), Squarer())
    finished = client.run("e", ["t"], jobs=2).wait()
    assert finished.counters == {"heard": 3}
    assert [finding.count for finding in client.findings()] == [4]


@pytest.mark.parametrize("how", ["stop", "hang up"])
def test_an_interrupted_run_keeps_its_findings(start, how):
    def body(session):
        session.add_finding(Finding(id="f", count=1))
        session.stopping.wait()

    client = start(eval_of(body), Squarer())
    with Client(client.address) as caller:
        run = caller.run("e", ["t"])
        next(event for event in run if event.HasField("finding"))
        if how == "stop":
            run.stop()
            run.wait()
    while not (outcome := client.runs()[0].outcome):
        time.sleep(0.01)
    assert outcome_name(outcome) == "interrupt"
    assert [finding.id for finding in client.findings(run.id)] == ["f"]


def test_timed_runs_never_overlap(start):
    busy = threading.Lock()

    def square(x):
        assert busy.acquire(blocking=False)
        time.sleep(0.02)
        busy.release()
        return x * x

    client = start(Hello, Squarer(square))
    runs = [client.run("e", ["t"]) for _ in range(3)]
    assert [outcome_name(run.wait().outcome) for run in runs] == ["success"] * 3


def test_a_bare_tool_gets_one_shots_in_steps_and_blobs_inline(start):
    def body(session):
        (tool,), module = session.tools, tool_pb2.Module(onnx=tool_pb2.OnnxModel(digest=digest))
        session.report({"echo": tool.evaluate(module, "run", None).output})
        tool.define(module)

    client, servicer = start(eval_of(body), Squarer()), Bare()
    digest = client.upload(b"model")
    with serving_bare(servicer) as (label, _):
        reports = [e.report for e in client.run("e", [label]) if e.HasField("report")]
    assert list(map(values.decode_struct, reports)) == [{"echo": b"model"}]
    assert not servicer.live


def test_a_service_that_goes_away_is_not_held_against_the_tool(start, monkeypatch):
    monkeypatch.setenv("DIFFBENCH_OUTAGE_SECONDS", "0.2")

    def body(session):
        server.stop(None).wait()
        session.tools[0].define(tool_pb2.Module(name="m"))

    with serving_bare(Bare()) as (label, server):
        finished = start(eval_of(body), Squarer()).run("e", [label]).wait()
    assert outcome_name(finished.outcome) == "error"
    assert label in finished.message


def test_every_service_has_health_and_reflection(start):
    addresses = start(Hello, Squarer()).addresses
    for address, kind in zip(addresses, ["Intermediary", "Eval", "Tool"], strict=True):
        name = f"diffbench.v1.{kind}Service"
        with grpc.insecure_channel(address, wire.OPTIONS) as channel:
            assert name in ProtoReflectionDescriptorDatabase(channel).get_services()
            request = health_pb2.HealthCheckRequest(service=name)
            health = health_pb2_grpc.HealthStub(channel).Check(request)
            assert health.status == health.SERVING
