"""A bench that is put together from its parts."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from diffbench.sdk import plugins
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput
from diffbench.v1 import result_pb2

ANY_PORT = "127.0.0.1:0"


@contextmanager
def serving(cli, *arguments, **variables):
    command = cli.command("serve", *arguments, "--listen", ANY_PORT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables, text=True, **pipes) as server:
        try:
            yield server, server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def test_an_intermediary_joins_evals_and_tools_that_are_served_apart(cli):
    with ExitStack() as stack:
        _, manual = stack.enter_context(serving(cli, "tool", "manual", DIFFBENCH_TOKEN="peer"))
        evals, place = stack.enter_context(
            serving(cli, "evals", "--jobs=1", DIFFBENCH_TOKEN="peer")
        )
        flags = [
            *("--evals", place, "--jobs=1", "--eval", f"stranger={place}"),
            *("--tool", f"mine:device=cpu={manual}"),
            *("--optional-tool", f"late:device=cuda=unix:{cli.folder}/none.sock", "wake it"),
        ]
        intermediary, address = stack.enter_context(
            serving(cli, "intermediary", *flags, DIFFBENCH_PEER_TOKEN="peer")
        )
        with Client(address) as client:
            assert client.tools == ["mine"]
            assert set(client.evals) == {*plugins.installed("eval"), "stranger"}
            assert client.run("hello", ["mine"]).wait().outcome == result_pb2.OUTCOME_SUCCESS
            with pytest.raises(BadInput, match="check needs ONNX"):
                client.run("check", ["mine"], {"models": [{"name": "m", "digest": ""}]}).wait()
            with pytest.raises(BadInput, match="to start it: wake it"):
                client.run("hello", ["late:device=cuda"]).wait()
            with pytest.raises(BadInput, match="the eval service has no 'stranger'"):
                client.run("stranger", ["mine"]).wait()
        # Whatever restarts the service must see that it is no longer whole.
        psutil.Process(evals.pid).children()[0].send_signal(signal.SIGKILL)
        assert evals.wait(60) == 3 and "ended with status -9" in evals.stderr.read()
    assert intermediary.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("intermediary --tool tvm", "not of the form NAME=ADDRESS"),
        ("intermediary --tool tvm:device=cuda", "not of the form HOST:PORT"),
        ("intermediary --tool tvm:fuse=on=localhost:1", "settings are for each run"),
        ("intermediary --tool tvm=localhost:1 --tool tvm=localhost:2", "given twice"),
        ("evals --jobs 2 --listen 127.0.0.1:0", "2 ports in a row"),
        ("bench --evals localhost:1", "--evals is for serve intermediary"),
    ],
)
def test_a_bad_layout_is_refused(cli, arguments, problem):
    assert problem in cli.refusal("serve", *arguments.split())
