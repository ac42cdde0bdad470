"""A tool or an eval that breaks the protocol gives the right outcome, and a log that parses."""

import io
import json
import signal
import subprocess

import psutil
import pytest

from diffbench.intermediary import job
from diffbench.intermediary.bridge.transcripts import CurrentTranscript
from diffbench.intermediary.hosting import Bridging, host_eval, host_tool
from diffbench.intermediary.registry import Registry
from diffbench.intermediary.service import serve_intermediary
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput
from diffbench.sdk.verdicts import outcome_name

GREETED = ["<", {"id": 0}, "<", {"id": 1, "success": True}, "<"]
ASKED = [
    *({"id": 0, "kind": "start"}, "<"),
    *({"id": 1, "kind": "define", "module": "hello"}, "<"),
    *({"id": 2, "kind": "evaluate", "module": "hello", "function": "square", "input": 2.0}, "<"),
]
ORIGINAL_EVALUATE = {"id": 3, "kind": "evaluate", "module": "hello", "name": "double", "input": 1}
ANY_PORT = "127.0.0.1:0"


def always(answer):
    return [*GREETED, *(step for id_ in range(2, 20) for step in (answer | {"id": id_}, "<"))]


@pytest.fixture
def outcome_and_log(tmp_path, monkeypatch):
    """The services run in this process, which spares each case the start of four others."""

    def run(eval_, tool, outcome):
        if outcome == "timeout":
            monkeypatch.setattr(job, "_EVAL_SECONDS", 0)
        seconds, log = 3 if outcome == "timeout" else 60, io.BytesIO()
        with (
            host_eval(eval_, ANY_PORT, Bridging()) as asker,
            host_tool(tool, ANY_PORT, Bridging()) as answerer,
            serve_intermediary(
                Registry({eval_: [asker]}, {tool: answerer}), f"{tmp_path}/db", ANY_PORT
            ) as address,
            Client(address) as client,
        ):
            transcript = CurrentTranscript(log)
            for event in client.run(eval_, [tool], timeout_seconds=seconds, whole_rounds=True):
                transcript.write(event)
        assert outcome_name(event.finished.outcome) == outcome
        return event.finished.message, list(map(json.loads, log.getvalue().splitlines()))

    return run


@pytest.mark.parametrize(
    ("steps", "outcome", "cause"),
    [
        (["exit 7"], "error", "exited with status 7"),
        ([*GREETED, "kill"], "error", "signal"),
        ([*GREETED, "hang"], "timeout", "no answer in 3 s"),
        ([*GREETED, "> Segmentation fault"], "error", "'Segmentation fault' is not JSON"),
        ([*GREETED, "> [2]"], "error", "not of the protocol"),
        ([*GREETED, {"id": 9, "success": True, "output": 1}], "error", "message 2 with the ID 9"),
        ([*GREETED, {"id": 2, "success": True}], "error", "no output"),
        ([*GREETED, {"id": 2, "success": True, "output": 1, "error": "e"}], "error", "an error"),
        ([*GREETED, {"id": 2, "output": 1}], "error", "--dialect original"),
    ],
)
def test_a_tool_that_does_not_answer(outcome_and_log, recite, steps, outcome, cause):
    tool = recite("tool", *steps)
    message, log = outcome_and_log("hello", tool.command, outcome)
    assert cause in message
    assert log[-1]["message"]["kind"] == ("evaluate" if len(steps) > 1 else "define")
    assert not psutil.pid_exists(tool.pid)


@pytest.mark.parametrize(
    ("steps", "outcome"),
    [
        (["<", {"id": 0}, "<", {"id": 1, "success": False}], "undefined"),
        (always({"success": False}), "failure"),
        (always({"success": True, "output": float("nan")}), "invalid"),
    ],
)
def test_a_tool_that_answers_badly(outcome_and_log, recite, steps, outcome):
    _, log = outcome_and_log("hello", recite("tool", *steps).command, outcome)
    assert "response" in log[-1]


@pytest.mark.parametrize(
    ("steps", "outcome", "cause"),
    [
        (["exit 0"], "error", "without asking"),
        ([*ASKED, "exit 1"], "error", "exited with status 1"),
        ([*ASKED, "kill"], "error", "signal"),
        ([*ASKED, "hang"], "timeout", "said nothing"),
        ([*ASKED, "> Traceback"], "error", "not JSON"),
        ([*ASKED, {"id": 3, "kind": "analysis", "of": 9, "valid": True}], "error", "message 9"),
        ([*ASKED, ORIGINAL_EVALUATE, "<", "exit 0"], "error", '"end"'),
    ],
)
def test_an_eval_that_does_not_end_well_is_no_success(
    outcome_and_log, recite, steps, outcome, cause
):
    asker = recite("eval", *steps)
    message, log = outcome_and_log(asker.command, "manual", outcome)
    assert cause in message
    assert len(steps) == 1 or log[5]["response"]["output"] == 4
    assert not psutil.pid_exists(asker.pid)


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [
        (None, 0, "there is no program ./tool"),
        ("#!/bin/sh\n", 0o644, "./tool is not executable"),
        ("print()\n", 0o755, "does not begin with #!"),
        ("#!/bin/sh\r\n", 0o755, r"'/bin/sh\r', which is missing"),
    ],
)
def test_a_command_that_cannot_start_is_refused_and_not_stored(cli, text, mode, cause):
    if text:
        (cli.folder / "tool").write_text(text)
        (cli.folder / "tool").chmod(mode)
    tools = ["--tool", "manual", "--tool", "./tool --flag"]
    assert cause in cli.refusal("run", "--eval", "hello", *tools, "--db", "db", status=1)
    assert not (cli.folder / "db").exists()


def test_a_command_that_cannot_start_is_not_served():
    for host in (host_eval, host_tool):
        with pytest.raises(BadInput, match="no program"), host("./absent", ANY_PORT, Bridging()):
            pass


@pytest.mark.parametrize("side", ["eval", "tool"])
def test_a_child_left_behind_is_ended_and_hides_no_death(outcome_and_log, side):
    command = "sh -c 'sleep 600 & exit 3'"
    pair = (command, "manual") if side == "eval" else ("hello", command)
    assert "exited with status 3" in outcome_and_log(*pair, "error")[0]


def test_the_child_of_a_script_gets_time_to_stop(outcome_and_log, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"(trap 'sleep .2; touch {script}.done' TERM; echo garbage; sleep 600); :")
    outcome_and_log("hello", f"sh {script}", "error")
    assert script.with_suffix(".done").exists()


def test_a_timeout_has_its_status(cli):
    assert cli("run", "--eval", "hello", "--tool", "sleep 600", "--timeout", 0.1).returncode == 5


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_run_ends_a_stuck_tool(cli, recite, ending):
    tool = recite("tool", *GREETED, "hang")
    arguments = ["--eval", "hello", "--tool", tool.command, "-o", "log", "--log-format", "original"]
    with subprocess.Popen(
        cli.command("run", *arguments), cwd=cli.folder, stderr=subprocess.PIPE, text=True
    ) as command:
        next(line for line in command.stderr if "define" in line)
        stuck = psutil.Process(tool.pid)
        command.send_signal(ending)
        command.communicate(timeout=30)
    # A command that is killed cannot wait for its services.
    assert not psutil.wait_procs([stuck], timeout=30 if ending == signal.SIGKILL else 0)[1]
    if ending == signal.SIGINT:
        assert command.returncode == 6
        (defined,) = json.loads((cli.folder / "log").read_text())
        assert defined["response"]["success"]


def test_no_request_makes_an_intermediary_start_a_command(remote):
    line = remote.refusal("run", "--eval", "hello", "--tool", "touch started", status=1)
    assert "has no tool 'touch started'" in line
    assert not (remote.folder / "started").exists()
