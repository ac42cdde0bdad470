"""Whole conversations in both dialects, and in both directions."""

import json
import shlex
import subprocess

import pytest

START = {"id": 0, "kind": "start", "eval": "m"}
DEFINE = {"id": 1, "kind": "define", "module": "m"}
INPUT = {"a": [[1.5, 2.0], [3.0, 4.0]], "n": [1, 2], "none": [], "s": ["x", None, True], "k": 3}
CURRENT = [
    (START, {"id": 0, "tool": "t"}),
    (DEFINE, {"id": 1, "success": True}),
    (
        {"id": 2, "kind": "evaluate", "module": "m", "function": "f", "input": INPUT}
        | {"description": "small"},
        {"id": 2, "success": True, "output": [0.1, 1e-300]}
        | {"timings": [{"name": "evaluate", "nanoseconds": n} for n in (30, 10, 20)]},
    ),
    ({"id": 3, "kind": "analysis", "of": 2, "valid": False, "error": "too small"}, {"id": 3}),
    (
        {"id": 4, "kind": "evaluate", "module": "m", "function": "g", "input": None},
        {"id": 4, "success": False, "error": "no g"},
    ),
]
WRONG = {"id": 1, "correct": False, "error": "off by one"}
ORIGINAL = [
    {"message": DEFINE | {"id": 0}, "response": {"id": 0, "success": True}},
    {
        "message": {"id": 1, "kind": "evaluate", "module": "m", "name": "f", "input": 2.5},
        "response": {"id": 1, "output": 7.25, "nanoseconds": {"evaluate": 41}},
        "analysis": WRONG | {"kind": "analysis"},
    },
    {
        "message": {"id": 2, "kind": "evaluate", "module": "m", "name": "g", "input": {"n": 12}},
        "response": {"id": 2, "output": {"twice": 24}, "nanoseconds": {"evaluate": 17}},
        "analysis": {"id": 2, "kind": "analysis", "correct": True},
    },
    {"message": {"id": 3, "kind": "end", "validations": [WRONG, {"id": 2, "correct": True}]}},
]


def lines(text):
    return list(map(json.loads, text.splitlines()))


def test_the_current_dialect_is_relayed_and_logged_as_it_was_said(cli, recite):
    asker = recite("eval", *(step for message, _ in CURRENT for step in (message, "<")), "exit 0")
    tool = recite("tool", *(step for _, response in CURRENT for step in ("<", response)))
    pair = ["--eval", asker.command, "--tool", tool.command, "--db", "db"]
    (run,) = cli.json("run", *pair, "-o", "log", "--log-format", "current", status=3)["runs"]
    assert tool.heard == [message for message, _ in CURRENT]
    assert asker.heard[1:] == [response for _, response in CURRENT[1:]]
    log = lines((cli.folder / "log").read_text())
    assert [entry["message"] for entry in log[2::2]] == tool.heard[1:]
    assert [entry["response"] for entry in log[1::2]] == asker.heard
    times = [entry["elapsed"]["nanoseconds"] for entry in log]
    assert times == sorted(times)
    assert [(r["median_nanoseconds"], r["spread"], r["verdict"]) for r in run["rounds"]] == [
        (20, 0.5, "wrong-result"),
        (None, None, "error"),
    ]
    (stored,) = cli.json("runs", run["id"], "--db", "db", status=0)["results"][:1]
    assert (stored["name"], stored["timings"]) == ("m f small", {"evaluate": [30, 10, 20]})


def test_the_original_dialect_is_relayed_and_logged_as_it_was_said(cli, recite):
    steps = [
        step
        for round_ in ORIGINAL
        for step in (round_["message"], "response" in round_ and "<", round_.get("analysis"))
        if step
    ]
    asker = recite("eval", *steps)
    tool = recite("tool", *(step for round_ in ORIGINAL[:-1] for step in ("<", round_["response"])))
    pair = ["--eval", asker.command, "--tool", tool.command, "--dialect", "original"]
    assert cli("run", *pair, "-o", "log", "--log-format", "original").returncode == 4
    assert tool.heard == [round_["message"] for round_ in ORIGINAL[:-1]]
    assert asker.heard == [round_["response"] for round_ in ORIGINAL[:-1]]
    log = json.loads((cli.folder / "log").read_text())
    assert all(round_.pop("nanoseconds") > 0 for round_ in log[:-1])
    assert log == ORIGINAL


def test_a_verdict_given_only_at_the_end_counts(cli, recite):
    evaluate = {"id": "b", "kind": "evaluate", "module": "hello", "name": "square", "input": 3}
    end = {"id": "c", "kind": "end", "validations": [{"id": "b", "correct": False}]}
    asker = recite(
        "eval", {"id": "a", "kind": "define", "module": "hello"}, "<", evaluate, "<", end
    )
    assert cli("run", "--eval", asker.command, "--tool", "manual").returncode == 4
    assert [(r["id"], r.get("output")) for r in asker.heard] == [("a", None), ("b", 9)]


def test_stdio_tool_answers_every_message_of_a_file(cli):
    messages = [
        START,
        DEFINE,
        {"id": 2, "kind": "define", "module": "hello"},
        {"id": 3, "kind": "evaluate", "module": "hello", "function": "double", "input": 4.0},
        {"id": 4, "kind": "analysis", "of": 3, "valid": False},
        {"id": 5, "kind": "newfangled"},
        {"id": 6, "kind": "evaluate", "module": "hello", "function": "square", "input": {}},
    ]
    text = "".join(f"{json.dumps(message)}\r\n" for message in messages)
    command = cli.command("stdio", "tool", "manual")
    responses = lines(subprocess.check_output(command, input=text, text=True))
    assert [response["id"] for response in responses] == list(range(7))
    assert [r.get("success") for r in responses] == [None, False, True, True, None, None, False]
    assert (responses[0]["tool"], responses[3]["output"]) == ("manual", 8.0)


@pytest.mark.parametrize("dialect", ["current", "original"])
def test_our_eval_and_our_tool_pass_each_other_through_stdio(cli, dialect):
    asker = shlex.join(map(str, cli.command("stdio", "eval", "lse --quick", "--dialect", dialect)))
    tool = shlex.join(map(str, cli.command("stdio", "tool", "manual")))
    pair = ["--eval", asker, "--tool", tool, "--dialect", dialect]
    (run,) = cli.json("run", *pair, status=0)["runs"]
    assert {(r["function"], r["verdict"]) for r in run["rounds"]} == {
        ("primal", "ok"),
        ("gradient", "ok"),
    }


@pytest.mark.parametrize("flags", [["--", "-n", "-4"], ["--", "--quik"], ["--quick"]])
def test_stdio_eval_does_not_fail_in_silence(cli, flags):
    done = cli("stdio", "eval", "lse", *flags)
    assert done.returncode == 2
    assert json.loads(done.stdout)["kind"] == "error"


def test_an_interrupted_stdio_eval_says_so_before_its_end(cli):
    command = cli.command("stdio", "eval", "hello", "--dialect", "original")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as asker:
        assert json.loads(asker.stdout.readline())["kind"] == "define"
        asker.terminate()
        assert json.loads(asker.stdout.readline())["kind"] == "error"
    assert asker.returncode == 130


def test_a_served_command_refuses_the_flags_of_a_bench(cli):
    assert "--db is for serve bench" in cli.refusal("serve", "tool", "./tool", "--db", "db")
