"""Opens every channel and binds every server, with the settings that they share."""

import ipaddress
import os
import socket
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, cast

from diffbench.sdk import access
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
    # By default a server hangs up on a caller that pings it often.
    ("grpc.http2.max_ping_strikes", 0),
)
Options = Sequence[tuple[str, int | str]]

# A status travels in a header, and gRPC drops calls whose headers pass 8 KiB once escaped.
_MAX_STATUS_CHARACTERS = 800

_CALLERS_FAULT = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.FAILED_PRECONDITION,
)


def keepalive(ping_seconds: float, silence_seconds: float) -> Options:
    """Notices a peer that vanished without a word. Only for servers that allow it."""
    return (
        ("grpc.keepalive_time_ms", int(1000 * ping_seconds)),
        ("grpc.keepalive_timeout_ms", int(1000 * silence_seconds)),
        ("grpc.http2.ping_timeout_ms", int(1000 * silence_seconds)),
        ("grpc.http2.max_pings_without_data", 0),
    )


KEEPALIVE = keepalive(10, 20)


def host_target(address: str) -> str:
    """The channel target for `host:port`. The scheme keeps a host named `unix` a host."""
    return f"dns:///{address}"


def address_of(target: str) -> str:
    """Undoes `host_target`."""
    return target.removeprefix(host_target(""))


def is_socket(address: str) -> bool:
    """A Unix socket's permissions guard it, so it takes neither a token nor TLS."""
    return address.startswith("unix:")


def is_loopback(address: str) -> bool:
    """Takes an address or a channel target. True for a Unix socket too."""
    host = address_of(address).rpartition(":")[0].strip("[]")
    try:
        return is_socket(address) or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def channel(target: str, token: str = "", options: Options = ()) -> grpc.Channel:
    """Every call on it shows `token`. It uses TLS if the environment says so."""
    return cast(grpc.Channel, _open(grpc, target, token, options))


def aio_channel(target: str, token: str = "", options: Options = ()) -> grpc.aio.Channel:
    return cast(grpc.aio.Channel, _open(grpc.aio, target, token, options))


def _open(api: ModuleType, target: str, token: str, options: Options) -> object:
    options = (*OPTIONS, *options)
    if is_socket(target):
        return api.insecure_channel(target, options)
    authority = os.environ.get(access.AUTHORITY, "")
    if token and not authority and not is_loopback(target):
        address = address_of(target)
        raise BadInput(
            f"the token would travel to {address} unencrypted: set {access.AUTHORITY} to a CA's "
            "certificate or to system, or on a private network to none"
        )
    if authority in ("", "none"):
        opened = api.insecure_channel(target, options)
    else:
        roots = None if authority == "system" else access.read_named_by(access.AUTHORITY)
        opened = api.secure_channel(target, grpc.ssl_channel_credentials(roots), options)
    # gRPC drops call credentials on a channel without TLS.
    for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream") if token else ():
        setattr(opened, kind, partial(_showing, token, getattr(opened, kind)))
    return opened


def _showing(token: str, make_method: Callable[..., Any], *args: Any, **kwargs: Any) -> object:
    return partial(make_method(*args, **kwargs), metadata=(("authorization", f"Bearer {token}"),))


def status_text(error: BaseException) -> str:
    return str(error)[:_MAX_STATUS_CHARACTERS]


def translate(error: grpc.RpcError, peer: str) -> BadInput | BenchFailure:
    if error.code() in _CALLERS_FAULT:
        return BadInput(error.details())
    return BenchFailure(f"{peer} failed: {error.details() or error.code().name}")


def tls_hint(error: grpc.RpcError) -> str:
    """A clause for a failed connection, if one end's TLS may be the cause."""
    details = (error.details() or "").lower()
    if "handshake" in details or "verification" in details:
        return f": TLS failed; check that it serves TLS, its name, and {access.AUTHORITY}"
    if "socket closed" in details or "reset by peer" in details:
        return f"; if it serves TLS, set {access.AUTHORITY}"
    return ""


def listen(server: grpc.Server | grpc.aio.Server, address: str) -> str:
    """Binds a server that has its token guards, and returns the address with port 0 filled in."""
    on_socket = is_socket(address)
    if not is_loopback(address) and not access.token():
        raise BadInput(
            f"cannot listen on {address} without a token: set DIFFBENCH_TOKEN, or take a "
            "loopback address, such as 127.0.0.1:50051"
        )
    # gRPC would unlink the socket, and leave its server running where nobody can reach it.
    if on_socket and _is_live(address.removeprefix("unix:").removeprefix("//")):
        raise BadInput(f"cannot listen on {address}: it is in use")
    try:
        if not on_socket and (files := access.certificate()):
            chain, key = (path.read_bytes() for path in files)
            port = server.add_secure_port(address, grpc.ssl_server_credentials([(key, chain)]))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise BadInput(f"cannot listen on {address}: it is in use or not valid") from None
    return address if on_socket else f"{address.rpartition(':')[0]}:{port}"


def _is_live(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            # A full backlog has a listener behind it.
            return isinstance(error, BlockingIOError)
    return True
