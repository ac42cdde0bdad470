"""The tool in tools/examples/rust, built and then used as any third party's would be."""

import json
import os
import subprocess
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

import installs
from diffbench.sdk import values, wire
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import ToolServiceStub
from examples.listings import ROOT

TOKEN = "a-secret"


@pytest.fixture(scope="module")
def cargo():
    installs.need("cargo", "install Rust with rustup")

    def cargo(*words):
        folder = ROOT / "tools" / "examples" / "rust"
        return subprocess.check_output(["cargo", *words], cwd=folder, text=True)

    return cargo


@pytest.fixture(scope="module")
def program(cargo):
    events = map(
        json.loads, cargo("build", "--message-format=json-render-diagnostics").splitlines()
    )
    return next(event["executable"] for event in events if event.get("executable"))


@contextmanager
def serving(program, **variables):
    with subprocess.Popen(
        [program, "127.0.0.1:0"], env=os.environ | variables, stdout=subprocess.PIPE, text=True
    ) as tool:
        try:
            yield tool.stdout.readline().removeprefix("Listening on ").strip()
        finally:
            tool.kill()


@pytest.fixture(scope="module")
def address(program):
    with serving(program) as address:
        yield address


def test_it_is_formatted_and_has_no_lints(cargo):
    cargo("fmt", "--check")
    cargo("clippy", "--", "-D", "warnings")


def test_it_passes_hello_and_lse_at_their_default_sizes(cli, address):
    tool = f"grpc://{address}"
    for words in (["hello"], ["lse", "--", "--min-runs", 3, "--min-seconds", 0.01]):
        done = cli("run", "--tool", tool, "--eval", *words)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "n=1280000" in done.stdout


def test_it_keeps_to_the_protocol(cli, program):
    with serving(program, DIFFBENCH_TOKEN=TOKEN) as address:
        command = ("vet", "--tool", f"grpc://{address}")
        (tool,) = cli.json(*command, status=0, DIFFBENCH_PEER_TOKEN=TOKEN)["tools"]
    passed = {each["rule"] for each in tool["rules"] if each["status"] == "ok"}
    assert passed >= {"hello", "lse", "health", "reflection", "repetitions", "deadline", "timings"}


@pytest.mark.parametrize("shown", ["", "a-secre", "a-secret-too"])
def test_without_its_token_only_health_answers(program, tmp_path, shown):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    with (
        serving(program, DIFFBENCH_TOKEN_FILE=str(tmp_path / "token")) as address,
        wire.channel(wire.host_target(address), shown) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        listing = ServerReflectionRequest(list_services="").SerializeToString()
        for call in (
            lambda: ToolServiceStub(channel).Describe(pb.DescribeRequest()),
            lambda: next(reflect(iter([listing]))),
        ):
            with pytest.raises(grpc.RpcError) as refusal:
                call()
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    ("listen", "variables", "words"),
    [
        ("0.0.0.0:0", {}, "needs DIFFBENCH_TOKEN"),
        ("0.0.0.0:0", {"DIFFBENCH_TOKEN": " "}, "needs DIFFBENCH_TOKEN"),
        ("127.0.0.1:0", {"DIFFBENCH_TOKEN_FILE": os.devnull}, "holds no token"),
        ("127.0.0.1:0", {"DIFFBENCH_TLS_CERT": "cert.pem"}, "no TLS"),
    ],
)
def test_it_refuses_to_be_less_guarded_than_was_meant(program, listen, variables, words):
    done = subprocess.run(
        [program, listen], env=variables, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"x": np.zeros(0)}, "x must be"),
        ({"x": np.zeros((2, 2))}, "x must be"),
        ({"x": np.zeros(2, np.float32)}, "x must be"),
        ({"x": [1, "2"]}, "x must be"),
        ({"min_runs": None}, "min_runs must be"),
        ({"min_seconds": np.nan}, "finite"),
    ],
)
def test_bad_input_is_a_failure_that_names_the_field(address, fields, words):
    argument = values.encode({"x": [1, 2.5], "min_runs": 1, "min_seconds": 0} | fields)
    with wire.channel(wire.host_target(address)) as channel:
        tool = ToolServiceStub(channel)
        handle = tool.Define(pb.DefineRequest(module={"name": "lse"})).handle
        answer = tool.Evaluate(pb.EvaluateRequest(handle=handle, function="primal", input=argument))
    assert answer.failure.verdict == pb.VERDICT_ERROR
    assert words in answer.failure.message
