"""What each container may reach, and who may reach it."""

import http.client
import json
import socket

import grpc
import pytest

from diffbench.sdk import wire
from diffbench.v1 import intermediary_pb2

TOOLS = ("tvm", "onnxruntime", "onnx-reference", "manual")
CONNECT = "import socket, sys; socket.create_connection(sys.argv[1:], 3)"
CALL = """
import grpc, sys
try:
    grpc.insecure_channel(sys.argv[1]).unary_unary(sys.argv[2])(b"", timeout=60)
except grpc.RpcError as error:
    print(error.code().name)
"""


def reaches(stack, service, host, port):
    return stack.execute(service, "python", "-c", CONNECT, host, str(port))[0] == 0


def address_on(stack, service, network):
    networks = stack.containers()[service].attrs["NetworkSettings"]["Networks"]
    return networks[f"{stack.name}_{network}"]["IPAddress"]


def test_every_container_is_healthy_unprivileged_and_limited(stack):
    containers = stack.containers()
    assert containers.keys() == {"intermediary", "postgres", "secrets", "client", "evals", *TOOLS}
    for service, container in containers.items():
        limits = container.attrs["HostConfig"]
        assert limits["Memory"] > 0 and limits["ReadonlyRootfs"] and limits["CapDrop"] == ["ALL"]
        if service != "secrets":
            assert container.health == "healthy", service
            users = {uid for uid, _ in container.top(ps_args="-o uid,pid")["Processes"]}
            assert users and "0" not in users, service


def test_only_the_intermediary_has_ports_and_only_on_loopback(stack):
    published = {
        (service, binding["HostIp"], int(binding["HostPort"]))
        for service, container in stack.containers().items()
        for bindings in container.ports.values()
        for binding in bindings or ()
    }
    ports = stack.port, stack.dashboard_port
    assert published == {("intermediary", "127.0.0.1", port) for port in ports}


@pytest.mark.parametrize(("service", "network"), [("tvm", "tools"), ("evals", "evals")])
def test_a_backend_or_an_eval_reaches_neither_the_host_nor_the_database(stack, service, network):
    closed = stack.network(network)
    assert closed.attrs["Internal"]
    assert [*stack.containers()[service].attrs["NetworkSettings"]["Networks"]] == [closed.name]
    database = address_on(stack, "postgres", "database"), 5432
    assert reaches(stack, "intermediary", *database) and not reaches(stack, service, *database)
    gateway = stack.network("clients").attrs["IPAM"]["Config"][0]["Gateway"]
    with socket.create_server((gateway, 0)) as listener:
        host = listener.getsockname()
        assert reaches(stack, "intermediary", *host) and not reaches(stack, service, *host)
    # Older engines add a default route even here. It must lead to an address that nobody has.
    for row in map(str.split, stack.execute(service, "cat", "/proc/net/route")[1].splitlines()):
        if row[1] == "00000000":
            with pytest.raises(OSError, match="Cannot assign requested address"):
                socket.create_server((socket.inet_ntoa(bytes.fromhex(row[2])[::-1]), 0))


def test_each_container_sees_only_its_own_secrets(stack):
    def seen(service):
        files = stack.execute(service, "find", "/secrets", "-type", "f")[1].split()
        return {file.split("/")[2] for file in files}

    assert seen("intermediary") == {"client", "peer", "database"}
    assert seen("client") == {"client"} and seen("postgres") == {"database"}
    assert [seen(service) for service in ("evals", *TOOLS)] == [{"peer"}] * 5


def test_a_call_without_the_right_token_is_refused(stack):
    service = intermediary_pb2.DESCRIPTOR.services_by_name["IntermediaryService"]
    for token in ("", "wrong", stack.execute("tvm", "token")[1]):
        with wire.channel(stack.address, token) as channel:
            for method in service.methods:
                call = channel.stream_stream(f"/{service.full_name}/{method.name}")
                with pytest.raises(grpc.RpcError) as refusal:
                    next(call(iter([b""]), timeout=60))
                assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    for peer, method in (("tvm", "ToolService/Describe"), ("evals", "EvalService/Define")):
        call = "python", "-c", CALL, f"{peer}:50051", f"/diffbench.v1.{method}"
        assert stack.execute("intermediary", *call) == (0, "UNAUTHENTICATED")


def test_the_dashboard_wants_its_key_and_its_own_name(stack):
    def status(path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", stack.dashboard_port)
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status

    path = "/?" + stack.link().partition("?")[2]
    assert [status(path), status("/"), status(path, Host="bench.invalid")] == [200, 403, 400]


def test_an_image_holds_only_what_its_service_needs(stack):
    def large(service):
        packages = json.loads(stack.execute(service, "pip", "list", "--format=json")[1])
        names = {package["name"].lower() for package in packages}
        return names & {"apache-tvm", "onnxruntime", "sqlalchemy", "matplotlib"}

    services = "intermediary", "evals", "tvm", "onnxruntime"
    assert [*map(large, services)] == [{"sqlalchemy"}, set(), {"apache-tvm"}, {"onnxruntime"}]


def test_uploads_land_on_a_disk(stack):
    for service in ("intermediary", "evals", "tvm"):
        status, kind = stack.execute(service, "sh", "-c", 'stat -f -c %T "$TMPDIR"')
        assert status == 0 and kind != "tmpfs"
