"""Server interceptors that refuse every call without the token, but for health checks."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

from diffbench.sdk import wire  # isort: skip  (quietens gRPC, so it comes first)

import grpc

from diffbench.sdk import access

_OPEN = "/grpc.health.v1.Health/"
_REFUSAL = (grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")


def guards(address: str) -> list[grpc.ServerInterceptor]:
    return [_Guard(token)] if (token := _demanded(address)) else []


def aio_guards(address: str) -> list[grpc.aio.ServerInterceptor]:
    return [_AioGuard(token)] if (token := _demanded(address)) else []


def _demanded(address: str) -> str:
    return "" if wire.is_socket(address) else access.token()


def _admits(token: str, call: grpc.HandlerCallDetails) -> bool:
    shown = dict(call.invocation_metadata).get("authorization", "")
    is_right = hmac.compare_digest(str(shown).encode(), f"Bearer {token}".encode())
    return is_right or call.method.startswith(_OPEN)


# A streaming handler can answer any kind of call, and does so before its message is read.
def _refuse(requests: object, context: grpc.ServicerContext) -> None:
    context.abort(*_REFUSAL)


async def _aio_refuse(requests: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
    await context.abort(*_REFUSAL)


class _Guard(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._token = token

    def intercept_service(
        self, continuation: Callable[..., Any], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        if _admits(self._token, handler_call_details):
            return continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


class _AioGuard(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._token = token

    async def intercept_service(
        self,
        continuation: Callable[..., Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        if _admits(self._token, handler_call_details):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_aio_refuse)
