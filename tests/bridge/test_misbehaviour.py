"""A tool or an eval that breaks the protocol gives the right outcome, and a log that parses."""

import json
import signal
import subprocess

import psutil
import pytest

GREETED = ["<", {"id": 0}, "<", {"id": 1, "success": True}, "<"]
ASKED = [
    *({"id": 0, "kind": "start"}, "<"),
    *({"id": 1, "kind": "define", "module": "hello"}, "<"),
    *({"id": 2, "kind": "evaluate", "module": "hello", "function": "square", "input": 2.0}, "<"),
]
ORIGINAL_EVALUATE = {"id": 3, "kind": "evaluate", "module": "hello", "name": "double", "input": 1}
STATUS = {"error": 1, "undefined": 2, "failure": 3, "invalid": 4, "timeout": 5}


def always(answer):
    return [*GREETED, *(step for id_ in range(2, 20) for step in (answer | {"id": id_}, "<"))]


def outcome_and_log(cli, eval_, tool, outcome):
    flags = ["--timeout", 3 if outcome == "timeout" else 60, "-o", "log", "--log-format", "current"]
    (run,) = cli.json("run", "--eval", eval_, "--tool", tool, *flags, status=STATUS[outcome])[
        "runs"
    ]
    assert run["outcome"] == outcome
    return run, list(map(json.loads, (cli.folder / "log").read_text().splitlines()))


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
def test_a_tool_that_does_not_answer(cli, recite, steps, outcome, cause):
    tool = recite("tool", *steps)
    run, log = outcome_and_log(cli, "hello", tool.command, outcome)
    assert cause in run["message"]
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
def test_a_tool_that_answers_badly(cli, recite, steps, outcome):
    _, log = outcome_and_log(cli, "hello", recite("tool", *steps).command, outcome)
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
def test_an_eval_that_does_not_end_well_is_no_success(cli, recite, steps, outcome, cause):
    asker = recite("eval", *steps)
    run, log = outcome_and_log(cli, asker.command, "manual", outcome)
    assert cause in run["message"]
    assert len(steps) == 1 or log[5]["response"]["output"] == 4
    assert not psutil.pid_exists(asker.pid)


def test_a_missing_program_is_named(cli):
    run, _ = outcome_and_log(cli, "hello", "./absent --flag", "error")
    assert "./absent --flag failed: it could not be started" in run["message"]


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
    assert not stuck.is_running()
    if ending == signal.SIGINT:
        assert command.returncode == 6
        assert json.loads((cli.folder / "log").read_text())[0]["response"]["success"]


def test_no_request_makes_an_intermediary_start_a_command(remote):
    line = remote.refusal("run", "--eval", "hello", "--tool", "touch started", status=1)
    assert "has no tool 'touch started'" in line
    assert not (remote.folder / "started").exists()
