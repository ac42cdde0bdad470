"""The grpcurl commands in docs/clients.md, against the services that the page starts."""

import os
import re
import signal
import subprocess
from dataclasses import replace

import pytest

import installs
from examples.listings import environment, listings

SHORTHAND, *CALLS = listings("clients.md", "grpcurl")


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    installs.need("grpcurl", "conda-forge and most package managers have it")
    (start,) = listings("clients.md", "Services to call")
    script = re.sub(r":5005\d", ":0", start.code)
    # One after the other, so that each address is known to be whose.
    script = script.replace("&\n", "&\nread\n") + 'echo "$DIFFBENCH_TOKEN"; wait'
    with subprocess.Popen(
        ["bash", "-ec", script],
        cwd=tmp_path_factory.mktemp("services"),
        env=environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
        start_new_session=True,
    ) as shell:
        try:
            found = {}
            for name in ("TOOL", "BENCH"):
                found[name] = shell.stdout.readline().removeprefix("Listening on ").strip()
                shell.stdin.write("\n")
            yield found | {"DIFFBENCH_TOKEN": shell.stdout.readline().strip()}
        finally:
            os.killpg(shell.pid, signal.SIGTERM)
            shell.stdout.read()


@pytest.mark.parametrize("listing", CALLS, ids=range(len(CALLS)))
def test_a_command_prints_what_the_page_shows(listing, variables, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert listing.output
    replace(listing, code=SHORTHAND.code + listing.code).check(tmp_path, "bash", "-ec")
