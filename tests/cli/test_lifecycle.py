"""However the command ends, its findings stay and its processes and sockets do not."""

import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from diffbench.history.store import Store

WRONG_RELU = ["--tool", "planted:fault=wrong-value", "--ops", "Relu,Add"]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_ended_campaign_keeps_its_findings_and_leaves_nothing(cli, ending):
    arguments = ["fuzz", *WRONG_RELU, "--seconds", 200, "--jobs", 1, "--db", "db", "--json"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            cli.command(*arguments),
            cwd=cli.folder,
            env=os.environ | {"TMPDIR": scratch},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as command,
    ):
        next(line for line in command.stderr if line.startswith("new"))
        services = psutil.Process(command.pid).children(recursive=True)
        assert len(services) >= 4 and list(Path(scratch).glob("*/*.sock"))
        os.killpg(command.pid, ending)
        output, errors = command.communicate(timeout=60)
        deadline = time.monotonic() + 30
        while not all(map(gone, services)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert all(map(gone, services))
        assert not list(Path(scratch).iterdir())
    assert "Traceback" not in errors
    assert list(cli.folder.glob("findings/*/repro.py"))
    assert Store(str(cli.folder / "db")).findings("", with_artifacts=False)
    if ending != signal.SIGKILL:
        assert command.returncode == 1 and json.loads(output)["findings"]


def test_run_hello_then_read_it_back(cli):
    arguments = ["--eval", "hello", "--tool", "manual", "-o", "log.jsonl", "--db", "db"]
    (run,) = cli.json("run", *arguments, status=0)["runs"]
    assert (run["eval"], run["tool"], run["outcome"]) == ("hello", "manual", "success")
    events = list(map(json.loads, (cli.folder / "log.jsonl").read_text().splitlines()))
    assert sum("round" in event for event in events) == 9
    stored = cli.json("runs", run["id"], "--db", "db", "-o", "again.jsonl", status=0)
    assert [result["verdict"] for result in stored["results"]] == ["ok"] * 8
    assert (cli.folder / "again.jsonl").read_text() == (cli.folder / "log.jsonl").read_text()


def test_run_has_gradbenchs_exit_statuses(remote):
    arguments = ["--eval", "hello", "--tool", "manual", "--tool", "onnxruntime"]
    runs = remote.json("run", *arguments, status=2)["runs"]
    assert [run["outcome"] for run in runs] == ["success", "undefined"]


def test_a_tool_served_by_hand_can_be_named_by_its_address(cli, remote):
    serve = cli.command("serve", "tool", "manual", "--listen", "127.0.0.1:0")
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            done = remote("run", "--eval", "hello", "--tool", f"grpc://{address}")
        finally:
            server.terminate()
    assert (done.returncode, server.returncode) == (0, 0)


def test_modules_in_the_users_folder_are_not_imported(cli):
    for name in ("numpy", "onnxruntime", "grpc"):
        (cli.folder / f"{name}.py").write_text("raise SystemExit('imported')")
    arguments = ["--tool", "onnxruntime", "--ops", "Relu", "--count", 2, "--jobs", 1]
    assert cli.json("fuzz", *arguments, status=0)["models"] == 2
