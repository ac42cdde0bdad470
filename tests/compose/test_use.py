"""What a user does with the stack."""

import hashlib
import urllib.request

import grpc

from diffbench.sdk import plugins
from diffbench.v1 import intermediary_pb2 as pb
from diffbench.v1 import result_pb2
from diffbench.v1.blob_pb2 import BlobChunk
from diffbench.v1.intermediary_pb2_grpc import IntermediaryServiceStub

MODEL = "g (float[2,3] x, float[3,2] w) => (float[2,2] y) { p = MatMul(x, w) y = Relu(p) }"
BACKENDS = ["tvm", "onnxruntime", "onnx-reference"]


def page(stack, path):
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    link = stack.link()
    browser.open(link).close()
    with browser.open(link.partition("?")[0] + path) as response:
        return response.read().decode()


def test_the_first_campaign_is_on_the_dashboard(stack, client):
    first = client.runs()[-1]
    assert (first.eval, first.tools) == ("fuzz", ["tvm", "onnxruntime"])
    assert first.outcome in (result_pb2.OUTCOME_SUCCESS, result_pb2.OUTCOME_INVALID)
    assert first.counters["models"] > 0
    assert f"runs/{first.id}.html" in page(stack, "runs.html")
    assert "onnxruntime" in page(stack, f"runs/{first.id}.html")


def test_it_offers_what_runs_and_names_the_profile_of_what_does_not(remote):
    offered = remote.json("list", status=0)
    assert offered == {
        "evals": [*plugins.installed("eval")],
        "tools": sorted([*BACKENDS, "manual"]),
    }
    done = remote("run", "--eval", "hello", "--tool", "jax")
    assert done.returncode == 1 and "docker compose --profile jax up -d" in done.stderr


def test_the_command_line_fuzzes_checks_and_times(remote, write_model):
    campaign = remote.json("fuzz", "--ops", "Neg,Abs", "--count", 10, "--seed", 1, status=0)
    assert (campaign["models"], campaign["jobs"]) == (10, 2) and campaign["operators_compared"]
    tools = [f"--tool={tool}" for tool in BACKENDS]
    (case,) = remote.json("check", write_model(MODEL), *tools, status=0)["cases"]
    assert {tool: seen["verdict"] for tool, seen in case["tools"].items()} == dict.fromkeys(
        BACKENDS, "ok"
    )
    timed = remote.json("run", "--eval", "lse", "--tool", "manual", "--", "--quick", status=0)
    assert [run["outcome"] for run in timed["runs"]] == ["success"]


def test_generated_stubs_alone_do_the_same(stack, write_model):
    model = write_model(MODEL).read_bytes()
    digest = hashlib.sha256(model).hexdigest()
    token = [("authorization", f"Bearer {stack.token()}")]

    def struct(**fields):
        return {"struct_value": {"fields": fields}}

    def run(eval_, tool, **options):
        request = pb.RunRequest(eval=eval_, tools=[tool], options={"fields": options})
        *events, last = (response.event for response in stub.Run(request, metadata=token))
        assert last.finished.outcome == result_pb2.OUTCOME_SUCCESS
        return [e.analysis.verdict for e in events if e.HasField("analysis")], last.finished

    with grpc.insecure_channel(stack.address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = IntermediaryServiceStub(channel)
        recipe = struct(ops={"string_value": "Neg,Abs"})
        assert run("fuzz", "tvm", count={"int_value": 4}, recipe=recipe)[1].counters["models"] == 4
        chunk = BlobChunk(digest=digest, size=len(model), data=model)
        stub.PutBlob(pb.IntermediaryServicePutBlobRequest(chunk=chunk), metadata=token)
        upload = struct(name={"string_value": "model"}, digest={"string_value": digest})
        (right,), _ = run("check", "onnxruntime", models={"list_value": {"values": [upload]}})
        assert run("hello", "manual")[0] == [right] * 8


def test_the_client_container_needs_nothing_on_the_host(stack):
    command = ["diffbench", "run", "--eval", "hello", "--tool", "manual"]
    status, output = stack.execute("client", *command, "--remote", "intermediary:50051")
    assert status == 0, output


def test_results_tokens_and_series_outlive_down_and_up(stack):
    def everything(client):
        runs = client.runs()
        return runs, [client.results(run.id) for run in runs], client.findings(with_artifacts=True)

    def hello(client):
        client.run("hello", ["manual"]).wait()
        return {series.id for series in client.series(eval="hello").series}

    token = stack.token()
    with stack.client() as client:
        series, before = hello(client), everything(client)
    stack.compose("stop")
    stopped = stack.containers()
    assert {c.attrs["State"]["ExitCode"] for c in stopped.values()} == {0}
    stack.compose("down")
    for container in stopped.values():
        for mount in container.attrs["Mounts"]:
            if mount["Destination"] == "/scratch":
                stack.engine.volumes.get(mount["Name"]).remove()
    stack.up()
    assert stack.token() == token
    with stack.client() as client:
        # Nor has the first campaign run again.
        assert everything(client) == before
        assert series and hello(client) == series
    assert f"runs/{before[0][0].id}.html" in page(stack, "runs.html")
