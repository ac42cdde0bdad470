"""gRPC settings that every channel and server shares."""

import ipaddress
import os
import socket

from diffbench.sdk.errors import BadInput, BenchFailure

# gRPC's core logs to stderr, in its own words, whatever we go on to explain in ours.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

# Half of what protobuf can parse. Models travel in chunks, so this bounds only the inputs or
# outputs of one call.
MAX_MESSAGE_BYTES = 1 << 30
# Leaves room for names, shapes and the rest of the message.
MAX_TENSOR_BYTES = MAX_MESSAGE_BYTES - (1 << 20)
MAX_TIMEOUT_SECONDS = 7 * 86400

OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # A user's http_proxy is for the web, and must not see models on their way to a local tool.
    ("grpc.enable_http_proxy", 0),
    # With it on, two servers share a port in silence, and each gets some of the calls.
    ("grpc.so_reuseport", 0),
)

# A status travels in a header, and gRPC drops calls whose headers pass 8 KiB once escaped.
_MAX_STATUS_CHARACTERS = 800

_CALLERS_FAULT = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.FAILED_PRECONDITION,
)


def host_target(address: str) -> str:
    """The channel target for `host:port`. The scheme keeps a host named `unix` a host."""
    return f"dns:///{address}"


def status_text(error: BaseException) -> str:
    return str(error)[:_MAX_STATUS_CHARACTERS]


def translate(error: grpc.RpcError, peer: str) -> BadInput | BenchFailure:
    if error.code() in _CALLERS_FAULT:
        return BadInput(error.details())
    return BenchFailure(f"{peer} failed: {error.details() or error.code().name}")


def listen(server: grpc.Server | grpc.aio.Server, address: str) -> str:
    """Binds a Unix socket or a loopback port, and returns the address with port 0 filled in."""
    host, _, _ = address.rpartition(":")
    on_socket = address.startswith("unix:")
    if not on_socket and not _is_loopback(host):
        raise BadInput(
            f"cannot listen on {address}: services have no authentication, so they take only "
            "a loopback address, such as 127.0.0.1:50051"
        )
    # gRPC would unlink the socket, and leave its server running where nobody can reach it.
    if on_socket and _is_live(address.removeprefix("unix:").removeprefix("//")):
        raise BadInput(f"cannot listen on {address}: it is in use")
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise BadInput(f"cannot listen on {address}: it is in use or not valid") from None
    return address if on_socket else f"{host}:{port}"


def _is_live(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            # A full backlog has a listener behind it.
            return isinstance(error, BlockingIOError)
    return True


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False
