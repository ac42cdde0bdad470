"""Containers fail during a campaign. No result is lost, and no compiler is blamed."""

import time

import pytest

from diffbench.v1 import result_pb2

# ONNX Runtime gets these right, so any finding would be the outage's.
FAULTLESS = {"seconds": 600, "recipe": {"ops": "Neg,Abs"}}
ROUND_SECONDS = 10


@pytest.fixture(autouse=True)
def _nothing_stored_is_lost(client):
    runs, findings = client.runs(), client.findings()
    yield
    assert client.runs()[1:] == runs
    assert {finding.id for finding in client.findings()} >= {finding.id for finding in findings}


def go_on(run):
    """Returns the number of models tested, once it is seen to grow."""
    counts = (event.progress.counters["models"] for event in run if event.HasField("progress"))
    first = next(counts)
    return next(count for count in counts if count > first)


def campaign(client):
    run = client.run("fuzz", ["onnxruntime"], FAULTLESS, timeout_seconds=ROUND_SECONDS)
    began = time.monotonic()
    go_on(run)
    return run, began


def assert_it_recovers(client, run, began):
    # Events from before now have been waiting to be read.
    now = (time.monotonic() - began) * 1e9
    next(event for event in run if event.elapsed_nanoseconds > now)
    models = go_on(run)
    run.stop()
    finished = run.wait()
    assert (finished.outcome, finished.message) == (result_pb2.OUTCOME_INTERRUPT, "")
    assert not finished.findings and client.runs()[0].counters["models"] >= models


def test_a_campaign_outlives_a_killed_backend(stack, client):
    run, began = campaign(client)
    stack.containers()["onnxruntime"].kill()
    stack.revive("onnxruntime")
    assert_it_recovers(client, run, began)


def test_a_backend_that_is_cut_off_for_longer_than_a_round_has_not_timed_out(stack, client):
    run, began = campaign(client)
    network, backend = stack.network("tools"), stack.containers()["onnxruntime"]
    network.disconnect(backend)
    time.sleep(ROUND_SECONDS + 5)
    network.connect(backend, aliases=["onnxruntime"])
    assert_it_recovers(client, run, began)


def test_a_backend_that_stays_away_ends_the_campaign_and_is_named(stack, client):
    run, _ = campaign(client)
    stack.containers()["onnxruntime"].kill()
    try:
        finished = run.wait()
    finally:
        stack.revive("onnxruntime")
    assert finished.outcome == result_pb2.OUTCOME_ERROR and not finished.findings
    assert "tool onnxruntime is unreachable" in finished.message
    assert client.runs()[0].counters["models"] > 0


def test_a_campaign_outlives_a_restart_of_postgresql(stack, client):
    run, began = campaign(client)
    stack.containers()["postgres"].restart()
    stack.revive("postgres")
    assert_it_recovers(client, run, began)


def test_findings_wait_for_a_killed_postgresql(stack, client):
    run = client.run("fuzz", ["tvm"], {"seconds": 600, "reduce": False})
    next(event for event in run if event.HasField("finding"))
    stack.containers()["postgres"].kill()
    run.stop()
    time.sleep(5)
    stack.revive("postgres")
    finished = run.wait()
    assert (finished.outcome, finished.message) == (result_pb2.OUTCOME_INTERRUPT, "")
    stored = client.findings(run.id, with_artifacts=True)
    assert {finding.id for finding in stored} == {finding.id for finding in finished.findings}
    assert stored and all(finding.artifacts for finding in stored)
    assert client.log(run.id)[-1].finished == finished
