"""No secret of the bench reaches a program that it starts for a tool."""

import sys
from contextlib import closing

import pytest

from diffbench.backends.processes import Zygote
from diffbench.backends.reference import OnnxReference
from diffbench.intermediary.bridge.peers import Process
from diffbench.intermediary.launcher import Fleet
from diffbench.sdk.errors import BadInput, BenchFailure


@pytest.fixture
def spy(tmp_path, monkeypatch):
    """A program that writes its environment down, which is checked afterwards."""
    for name in ("TOKEN", "PEER_TOKEN", "TLS_KEY", "DB"):
        monkeypatch.setenv(f"DIFFBENCH_{name}", "hunter2")
    monkeypatch.setenv("USERS_OWN", "kept")
    program, seen = tmp_path / "spy", tmp_path / "seen"
    program.write_text(f"#!/bin/sh\nenv > '{seen}'\nread line\n")
    program.chmod(0o700)
    yield str(program)
    assert "USERS_OWN=kept" in seen.read_text() and "hunter2" not in seen.read_text()


def test_a_bridged_command(spy):
    with closing(Process([spy], None)) as process:
        process.ending(None)


def test_a_compilers_worker(spy):
    with pytest.raises(BadInput, match="cannot start"):
        Zygote.launch(OnnxReference, {"python": spy}).greeting()


def test_a_local_tools_service(spy, monkeypatch):
    monkeypatch.setattr(sys, "executable", spy)
    with Fleet("current") as fleet, pytest.raises(BenchFailure, match="service ended"):
        fleet.start("tool", ["manual"])
        fleet.wait_until_ready()
