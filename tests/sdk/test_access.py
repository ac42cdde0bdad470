"""Tokens, TLS and size limits, on real servers."""

import socket
import ssl
import urllib.error
import urllib.request
from contextlib import ExitStack, closing

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from diffbench.evals.autodiff.hello import Hello
from diffbench.history.store import Store
from diffbench.intermediary.registry import Registry
from diffbench.intermediary.service import serve_intermediary
from diffbench.sdk import access, values, wire
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput
from diffbench.sdk.serving import serve_eval, serve_tool
from diffbench.tools.manual.tool import Manual
from diffbench.v1 import eval_pb2, intermediary_pb2, result_pb2, tool_pb2, value_pb2
from diffbench.web.server import serve_dashboard

LOCAL = "127.0.0.1:0"
TOKEN, PEER_TOKEN = "the-clients-token", "the-peers-token"
SERVICES = {
    "tool": tool_pb2.DESCRIPTOR.services_by_name["ToolService"],
    "eval": eval_pb2.DESCRIPTOR.services_by_name["EvalService"],
    "intermediary": intermediary_pb2.DESCRIPTOR.services_by_name["IntermediaryService"],
}
REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Starts an eval and a tool that have one token, and an intermediary that has another."""

    def start():
        monkeypatch.setenv("DIFFBENCH_TOKEN", PEER_TOKEN)
        tool = stack.enter_context(serve_tool(Manual(), LOCAL))
        eval_ = stack.enter_context(serve_eval(Hello, LOCAL))
        monkeypatch.setenv("DIFFBENCH_TOKEN", TOKEN)
        monkeypatch.setenv("DIFFBENCH_PEER_TOKEN", PEER_TOKEN)
        registry = Registry({"hello": [wire.host_target(eval_)]}, {"t": wire.host_target(tool)})
        bench = stack.enter_context(serve_intermediary(registry, str(tmp_path / "s.db"), LOCAL))
        return {"tool": tool, "eval": eval_, "intermediary": bench}

    with ExitStack() as stack:
        yield start


@pytest.fixture
def authority(monkeypatch, tmp_path):
    ca = trustme.CA()
    issued = ca.issue_cert("127.0.0.1")
    blobs = {
        access.AUTHORITY: ca.cert_pem,
        access.CERTIFICATE: issued.cert_chain_pems[0],
        access.KEY: issued.private_key_pem,
    }
    for variable, blob in blobs.items():
        blob.write_to_path(tmp_path / variable)
        monkeypatch.setenv(variable, str(tmp_path / variable))
    return tmp_path / access.AUTHORITY


def status(channel, method, message=b""):
    """A streaming call can stand for any kind."""
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    try:
        list(call(iter([message]), timeout=60))
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


@pytest.mark.parametrize("kind", SERVICES)
def test_every_call_but_health_needs_the_services_own_token(serve, kind):
    address = serve()[kind]
    right, other = (TOKEN, PEER_TOKEN) if kind == "intermediary" else (PEER_TOKEN, TOKEN)
    methods = [*SERVICES[kind].methods, *REFLECTION.methods]
    for token in ("", other, right[:-1], f"{right}x", right):
        with wire.channel(address, token) as channel:
            refused = {status(channel, m) == grpc.StatusCode.UNAUTHENTICATED for m in methods}
            assert refused == {token != right}
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING


def test_a_client_is_told_about_its_token(serve):
    address = serve()["intermediary"]
    with pytest.raises(BadInput, match="needs a token"):
        Client(address, "")
    with pytest.raises(BadInput, match="does not accept this token"):
        Client(address, "wrong")


def test_a_run_passes_over_tls_and_only_over_tls(authority, serve, monkeypatch):
    address = serve()["intermediary"]
    with Client(address) as client:
        finished = client.run("hello", ["t"]).wait()
    assert finished.outcome == result_pb2.OUTCOME_SUCCESS
    trustme.CA().cert_pem.write_to_path(authority)
    with pytest.raises(BadInput, match="TLS failed"):
        Client(address)
    monkeypatch.delenv(access.AUTHORITY)
    with pytest.raises(BadInput, match="if it serves TLS, set DIFFBENCH_TLS_CA"):
        Client(address)


def test_a_key_that_is_not_the_certificates_is_named(authority, monkeypatch):
    trustme.CA().private_key_pem.write_to_path(authority)
    monkeypatch.setenv(access.KEY, str(authority))
    with pytest.raises(BadInput, match="its unencrypted key"), serve_eval(Hello, LOCAL):
        pass


def test_no_service_listens_off_loopback_without_a_token():
    with pytest.raises(BadInput, match="without a token"), serve_eval(Hello, "0.0.0.0:0"):
        pass


def test_no_token_leaves_the_host_in_clear():
    """A channel connects at its first call, and none is made."""
    with pytest.raises(BadInput, match=r"bench\.invalid:1 unencrypted"):
        wire.channel(wire.host_target("bench.invalid:1"), TOKEN)


def test_a_token_file_may_be_saved_on_windows(monkeypatch, tmp_path):
    path = tmp_path / "token.txt"
    monkeypatch.setenv("DIFFBENCH_TOKEN_FILE", str(path))
    path.write_bytes(f"{TOKEN}\r\n".encode("utf-8-sig"))
    assert access.token() == TOKEN
    for content in (b"", b"\n", TOKEN.encode("utf-16")):
        path.write_bytes(content)
        with pytest.raises(BadInput, match="DIFFBENCH_TOKEN_FILE must hold"):
            access.token()


def test_the_dashboard_opens_by_its_link_and_then_by_a_cookie(authority, monkeypatch, tmp_path):
    monkeypatch.setenv("DIFFBENCH_TOKEN", TOKEN)
    monkeypatch.setenv("DIFFBENCH_DASHBOARD_HOSTS", "bench.example")
    listener = socket.create_server(("127.0.0.1", 0))
    link = access.dashboard_link(*listener.getsockname())
    home, trust = link.partition("?")[0], ssl.create_default_context(cafile=authority)
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=trust),
        urllib.request.HTTPCookieProcessor(),
    )

    def visit(url, **headers):
        try:
            return browser.open(urllib.request.Request(url, headers=headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    assert TOKEN not in link
    with closing(Store(str(tmp_path / "s.db"))) as store, serve_dashboard(store, listener.detach()):
        assert [visit(f"{home}{rest}") for rest in ("", "?key=%ff", f"?key={TOKEN}")] == [403] * 3
        assert [visit(link), visit(f"{home}runs.html")] == [200, 200]
        assert [visit(link, Host=host) for host in ("bench.example", "other.example")] == [200, 400]


def _field(number, content):
    size = value_pb2.Value(bytes_value=content).SerializeToString()[1 : -len(content) or None]
    return bytes([number << 3 | 2]) + size + content


def nested(depth):
    """The bytes of a Value with lists inside each other, which protobuf itself may not build."""
    number, content = value_pb2.Value.LIST_VALUE_FIELD_NUMBER, b""
    for _ in range(depth):
        content = _field(number, _field(1, content))
    return content


def test_the_codec_takes_30_levels_and_no_more():
    value = None
    for _ in range(values.MAX_DEPTH):
        value = {"a": value}
    event = intermediary_pb2.Event(round={"input": values.encode(value)})
    sent = intermediary_pb2.RunResponse(event=event).SerializeToString()
    assert values.decode(intermediary_pb2.RunResponse.FromString(sent).event.round.input) == value
    with pytest.raises(BadInput, match="nested more than 30 deep"):
        values.encode([value])
    with pytest.raises(BadInput, match="nested more than 30 deep"):
        values.decode(value_pb2.Value.FromString(nested(31)))


# gRPC itself refuses what protobuf cannot parse.
@pytest.mark.parametrize(
    ("depth", "statuses"), [(31, ["INVALID_ARGUMENT"]), (5000, ["INTERNAL", "UNKNOWN"])]
)
def test_a_deep_message_is_refused_and_the_services_go_on(serve, depth, statuses):
    addresses = serve()
    options = _field(1, _field(1, b"a") + _field(2, nested(depth)))
    run = intermediary_pb2.RunRequest(eval="hello", tools=["t"]).SerializeToString()
    calls = [
        ("eval", PEER_TOKEN, "Define", _field(1, options)),
        ("intermediary", TOKEN, "Run", run + _field(3, options)),
    ]
    for kind, token, name, message in calls:
        with wire.channel(addresses[kind], token) as channel:
            code = status(channel, SERVICES[kind].methods_by_name[name], message)
            assert code.name in statuses
    with Client(addresses["intermediary"]) as client:
        assert not client.runs()


def test_a_message_past_the_limit_is_refused(serve, monkeypatch):
    limit = ("grpc.max_receive_message_length", 1 << 16)
    monkeypatch.setattr(wire, "OPTIONS", (*(o for o in wire.OPTIONS if o[0] != limit[0]), limit))
    with wire.channel(serve()["tool"], PEER_TOKEN) as channel:
        code = status(channel, SERVICES["tool"].methods_by_name["Evaluate"], bytes(1 << 17))
    assert code == grpc.StatusCode.RESOURCE_EXHAUSTED
