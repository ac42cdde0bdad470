"""However the command itself ends, its run counts against no tool."""

import os
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from waiting import until

# Answers up to its first evaluate, in which it chatters for as long as it is let.
CHATTY = """
import json, sys, time
for message in map(json.loads, sys.stdin):
    while message["kind"] == "evaluate":
        print("working", file=sys.stderr, flush=True)
        with open("lines", "a") as lines:
            lines.write(".")
        time.sleep(0.01)
    print(json.dumps({"id": message["id"], "success": True}), flush=True)
"""


def standings(cli):
    with closing(sqlite3.connect(cli.folder / "db")) as store:
        return store.execute("select outcome, failure from participants").fetchall()


@pytest.fixture
def command(cli):
    """A run whose tool is in the middle of a round."""
    (cli.folder / "chatty.py").write_text(CHATTY)
    tool = shlex.join([sys.executable, "chatty.py"])
    arguments = cli.command("run", "--eval", "hello", "--tool", tool, "--db", "db")
    with subprocess.Popen(arguments, cwd=cli.folder, stderr=subprocess.PIPE) as process:
        try:
            next(line for line in process.stderr if b"define" in line)
            until((cli.folder / "lines").exists)
            yield process
        finally:
            process.kill()


def chatters_on(cli):
    lines = cli.folder / "lines"
    goal = lines.stat().st_size + 30
    until(lambda: lines.stat().st_size > goal or standings(cli) != [(None, "")])
    return standings(cli) == [(None, "")]


def test_tools_outlive_a_killed_command_until_its_run_has_ended(cli, command):
    services = psutil.Process(command.pid).children()
    (intermediary,) = (one for one in services if "intermediary" in one.cmdline())
    # As on a busy machine, it is the last to notice.
    intermediary.suspend()
    try:
        command.kill()
        assert chatters_on(cli)
    finally:
        intermediary.resume()
    until(lambda: standings(cli) != [(None, "")])
    assert standings(cli) == [("interrupt", "")]


def test_a_tool_may_write_on_when_the_reader_of_its_errors_has_gone(cli, command):
    command.stderr.close()
    assert chatters_on(cli)
    command.terminate()
    assert command.wait(60) == 6
    assert standings(cli) == [("interrupt", "")]


def test_a_closed_pipe_interrupts_the_run(cli):
    arguments = cli.command("run", "--eval", "hello", "--tool", "manual", "--db", "db")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        done = subprocess.run(arguments, cwd=cli.folder, stdout=closed, stderr=closed, timeout=60)
    assert done.returncode == 6
    # So short a run may be over before the command has printed anything.
    assert standings(cli) in ([("interrupt", "")], [("success", "")])


def test_a_full_disk_for_the_log_is_no_fault_of_the_tool(cli):
    arguments = ["--eval", "hello", "--tool", "sleep 600", "-o", "/dev/full", "--db", "db"]
    assert "No space left" in cli.refusal("run", *arguments, status=1)
    assert standings(cli) == [("interrupt", "")]
