"""Starts a tool's or an eval's server, with the standard health and reflection services."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

from diffbench.sdk import wire  # isort: skip  (quietens gRPC, so it comes first)

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from diffbench.sdk.blobs import BlobStore
from diffbench.sdk.eval_service import Evals, EvalServicer
from diffbench.sdk.shared_blobs import SharedBlobs
from diffbench.sdk.token_guard import guards
from diffbench.sdk.tool import Tool
from diffbench.sdk.tool_service import ToolServicer
from diffbench.v1.eval_pb2_grpc import add_EvalServiceServicer_to_server
from diffbench.v1.tool_pb2_grpc import add_ToolServiceServicer_to_server

# Threads start on demand. A call that had to queue for one would spend its timeout waiting.
_MAX_THREADS = 1024
# An eval may compute while a round is on its way. By default the round would wait 5 ms to be sent.
_SWITCH_SECONDS = 1e-4


@contextmanager
def serve_tool(tool: Tool, address: str) -> Iterator[str]:
    """Serves for as long as the block runs, and yields the bound address."""
    shared = SharedBlobs.at_hand()
    with nullcontext(shared) if shared else BlobStore() as blobs, closing(tool):
        server = _server(address)
        add_ToolServiceServicer_to_server(ToolServicer(tool, blobs), server)
        with _running(server, "diffbench.v1.ToolService", address) as bound:
            yield bound


@contextmanager
def serve_eval(evals: Evals, address: str) -> Iterator[str]:
    """Serves for as long as the block runs, and yields the bound address."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    server = _server(address)
    add_EvalServiceServicer_to_server(EvalServicer(evals), server)
    with _running(server, "diffbench.v1.EvalService", address) as bound:
        yield bound


def _server(address: str) -> grpc.Server:
    threads = ThreadPoolExecutor(_MAX_THREADS)
    return grpc.server(threads, interceptors=guards(address), options=wire.OPTIONS)


@contextmanager
def _running(server: grpc.Server, service: str, address: str) -> Iterator[str]:
    checks = health.HealthServicer()
    checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (service, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
    bound = wire.listen(server, address)
    server.start()
    try:
        yield bound
    finally:
        server.stop(grace=None)
