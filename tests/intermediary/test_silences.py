"""An eval, a client or a store that falls silent, and what a run leaves behind."""

import os
import threading
import time
from contextlib import suppress

import pytest

from diffbench.history.store import Store
from diffbench.intermediary import feed, gate, job, journal, replica
from diffbench.intermediary.tool_link import ToolLink
from diffbench.sdk import wire
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.serving import serve_eval
from diffbench.sdk.values import encode_struct
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1 import tool_pb2
from diffbench.v1.eval_pb2 import MODE_CAMPAIGN, MODE_TIMED
from diffbench.v1.history_pb2 import CHANGE_BROKEN
from diffbench.v1.intermediary_pb2 import Event, RunStarted
from diffbench.v1.result_pb2 import Finding, Participant
from history.made_up import case
from intermediary.proxy import Proxy
from intermediary.rig import LOCAL, Bare, Squarer, ending, eval_of, serving_bare

MODULE = tool_pb2.Module(name="m")


def outcome_when_stored(client):
    deadline = time.monotonic() + 60
    while not any(outcomes := [run.outcome for run in client.runs()]):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome_name(outcomes[0])


def test_a_timed_eval_that_freezes_breaks_no_tool(start, stack, monkeypatch):
    def body(session):
        answer = session.tools[0].evaluate(MODULE, "square", 2)
        session.analyse(answer.round_id, case("square"), Verdict.OK)
        if sound:
            network.silence()

    sound = None
    network = stack.enter_context(
        Proxy(stack.enter_context(serve_eval(eval_of(body, MODE_TIMED), LOCAL)))
    )
    client = start(network.address, Squarer())
    run = client.run("e", ["t"])
    assert ending(run) == ("success", "")
    sound = run.id
    monkeypatch.setattr(job, "_EVAL_SECONDS", 0)
    finished = (run := client.run("e", ["t"], timeout_seconds=2)).wait()
    assert finished.outage and finished.message == "eval e said nothing for 2 s"
    assert CHANGE_BROKEN not in {one.change for one in client.compare(sound, run.id).differences}


@pytest.mark.parametrize("error", [KeyError("a bug in the eval"), BadInput("no such file")])
def test_an_eval_that_raises_breaks_no_tool(start, error):
    def body(session):
        answer = session.tools[0].evaluate(MODULE, "square", 2)
        session.analyse(answer.round_id, case("square"), Verdict.OK)
        if sound:
            raise error

    sound = None
    client = start(eval_of(body, MODE_TIMED), Squarer())
    run = client.run("e", ["t"])
    assert ending(run) == ("success", "")
    sound, run = run.id, client.run("e", ["t"])
    with suppress(BadInput):
        run.wait()
    assert outcome_when_stored(client) == "error"
    assert CHANGE_BROKEN not in {one.change for one in client.compare(sound, run.id).differences}


def test_a_campaign_ends_when_its_eval_freezes(start, stack, monkeypatch):
    def body(session):
        session.add_finding(Finding(id="f", count=1))
        session.stopping.wait()

    served = stack.enter_context(serve_eval(eval_of(body, MODE_CAMPAIGN), LOCAL))
    network = stack.enter_context(Proxy(served))
    client = start(network.address, Squarer())
    monkeypatch.setattr(wire, "KEEPALIVE", wire.keepalive(0.2, 1.5))
    run = client.run("e", ["t"])
    next(event for event in run if event.HasField("finding"))
    network.silence()
    assert run.wait().outage and run.wait().message.startswith("eval e failed")
    assert len(client.findings(run.id)) == 1


def test_a_client_that_vanishes_gives_up_its_turn(start, stack, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(wire, "KEEPALIVE", wire.keepalive(0.2, 1.5))
        client = start(eval_of(lambda session: session.stopping.wait(), MODE_TIMED), Squarer())
    network = stack.enter_context(Proxy(client.address))
    next(iter(_held := stack.enter_context(Client(network.address)).run("e", ["t"])))
    network.silence()
    following = client.run("e", ["t"])
    assert next(iter(following)).HasField("started")
    assert outcome_name(client.runs()[1].outcome) == "interrupt"
    following.stop()


def test_a_frozen_store_is_waited_for_once_and_gets_the_end_when_it_thaws(
    start, stack, monkeypatch
):
    def frozen(*arguments):
        thawed.wait()
        add_events(*arguments)

    def body(session):
        monkeypatch.setattr(journal, "_WRITE_SECONDS", 1.5)
        session.add_finding(Finding(id="f", count=1))

    thawed, add_events, notes = threading.Event(), Store.add_events, []
    monkeypatch.setenv("DIFFBENCH_OUTAGE_SECONDS", "0")
    monkeypatch.setattr(Store, "add_events", frozen)
    client = start(eval_of(body, MODE_CAMPAIGN), Squarer())
    stack.callback(thawed.set)
    next(iter(run := client.run("e", ["t"], on_note=notes.append)))
    notes.clear()
    with pytest.raises(BenchFailure, match="cannot write to the store: no answer"):
        run.wait()
    assert notes == ["Waiting for the store."]
    thawed.set()
    assert outcome_when_stored(client) == "error" and len(client.findings(run.id)) == 1


@pytest.mark.parametrize("outcome", ["interrupt", "error"])
def test_a_run_that_ends_during_its_first_write_gets_an_outcome(start, stack, monkeypatch, outcome):
    def slow(*arguments):
        writing.set()
        ended.wait()
        return add_run(*arguments)

    async def end(link):
        ended.set()
        await end_link(link)

    writing, ended = threading.Event(), threading.Event()
    add_run, end_link = Store.add_run, ToolLink.end
    monkeypatch.setattr(Store, "add_run", slow)
    monkeypatch.setattr(ToolLink, "end", end)
    client = start(eval_of(print), Squarer())
    stack.callback(ended.set)
    if outcome == "error":
        monkeypatch.setenv("DIFFBENCH_OUTAGE_SECONDS", "0")
        monkeypatch.setattr(journal, "_WRITE_SECONDS", 0.1)
    with Client(client.address) as caller:
        _run = caller.run("e", ["t"])
        (ended if outcome == "error" else writing).wait()
    assert outcome_when_stored(client) == outcome


def test_a_recorded_run_ends_if_its_client_writes_and_never_reads(start, monkeypatch):
    monkeypatch.setattr(feed, "MAX_BACKLOG_BYTES", 1 << 20)
    monkeypatch.setenv("DIFFBENCH_OUTAGE_SECONDS", "0.2")
    client = start(eval_of(print), Squarer())
    started = RunStarted(eval="e", eval_id="e", mode=MODE_CAMPAIGN, tools=[Participant(label="t")])
    report = Event(report=encode_struct({"padding": bytes(1 << 20)}))
    run = client.record(started, {}, [report] * 48)
    assert outcome_when_stored(client) == "error"
    with pytest.raises(BenchFailure, match="the client has read no event"):
        run.wait()


def test_a_reproducer_may_take_as_long_as_a_round(start, monkeypatch):
    class Slow(Squarer):
        def reproducer(self, settings, model, inputs):
            time.sleep(0.1)
            return "source"

    def body(session):
        monkeypatch.setattr(replica, "ADMIN_SECONDS", 0.01)
        seen.append(session.tools[0].describe({}, model=b"m", inputs={}).reproducer.source)

    seen = []
    monkeypatch.setenv("DIFFBENCH_OUTAGE_SECONDS", "0")
    assert ending(start(eval_of(body), Slow()).run("e", ["t"])) == ("success", "")
    assert seen == ["source"]


def test_a_model_too_large_to_send_inline_is_refused_unread(start, stack, monkeypatch):
    def body(session):
        session.tools[0].define(tool_pb2.Module(onnx=tool_pb2.OnnxModel(digest=digest)))

    monkeypatch.setattr(wire, "MAX_TENSOR_BYTES", 3)
    label, _ = stack.enter_context(serving_bare(Bare()))
    client = start(eval_of(body), Squarer())
    digest = client.upload(b"four")
    with pytest.raises(BadInput, match="no model this large"):
        client.run("e", [label]).wait()


def test_a_lock_file_that_is_not_the_users_own_is_passed_over(tmp_path, monkeypatch):
    taken, spare = tmp_path / "taken", tmp_path / "spare"
    taken.symlink_to(tmp_path / "victim")
    monkeypatch.setattr(gate, "_lock_paths", lambda: [str(taken), str(spare)])
    gate.HostLock("queue").close()
    assert spare.exists() and not taken.exists()
    monkeypatch.setattr(os, "geteuid", lambda: spare.stat().st_uid + 1)
    with pytest.raises(BenchFailure, match="cannot make a lock file of your own"):
        gate.HostLock("queue")
