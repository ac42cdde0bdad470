"""Serves the pages over HTTP, read-only."""

import hmac
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from http import HTTPStatus

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from diffbench.history.store import Store
from diffbench.sdk import access, wire
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.web import site
from diffbench.web.pages import changes
from diffbench.web.visit import Reader

# Any other name that leads here is a web site's own, pointed at this machine to read the store.
_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = [
    ("Content-Security-Policy", f"{site.POLICY}; frame-ancestors 'none'"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-cache"),
]
_LOCKED = """\
This dashboard needs its key. Open the link that the bench printed when it started.
With Docker Compose, this shows it: docker compose logs intermediary
"""
_COOKIE_SECONDS = 30 * 86400
_WARM_UP_SECONDS, _STOP_SECONDS = 2, 1


def _application(store: Store, key: str) -> Starlette:
    def admit(request: Request) -> Response:
        path = request.path_params["path"] or "index.html"
        if not key:
            return answer(request, path)
        # A host's cookies go to all of its ports, and each may have a dashboard.
        cookie = f"diffbench-{request.url.port}"
        shown = request.query_params.get("key", request.cookies.get(cookie, ""))
        if not hmac.compare_digest(shown.encode(), key.encode()):
            return PlainTextResponse(_LOCKED, HTTPStatus.FORBIDDEN)
        response = answer(request, path)
        is_secure = request.url.scheme == "https"
        response.set_cookie(cookie, key, _COOKIE_SECONDS, secure=is_secure, httponly=True)
        return response

    def answer(request: Request, path: str) -> Response:
        status = HTTPStatus.OK
        search = request.query_params.get("q", "")
        try:
            with store.turn():
                file = site.get(Reader(store), path, is_served=True, search=search)
        except (BadInput, BenchFailure) as error:
            is_missing = isinstance(error, BadInput)
            status = HTTPStatus.NOT_FOUND if is_missing else HTTPStatus.SERVICE_UNAVAILABLE
            file = site.problem(path, status.phrase, str(error))
        saved = {"Content-Disposition": "attachment"} if file.media_type == site.DOWNLOAD else {}
        return Response(file.content, status, saved, file.media_type)

    names = os.environ.get("DIFFBENCH_DASHBOARD_HOSTS", "").replace(",", " ").split()
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=(*_HOSTS, *names), www_redirect=False)
    return Starlette(routes=[Route("/{path:path}", admit, methods=["GET"])], middleware=[hosts])


@contextmanager
def serve_dashboard(store: Store, descriptor: int) -> Iterator[None]:
    """Serves for as long as the block runs, on a socket that is listening already."""
    listener, key = socket.socket(fileno=descriptor), access.dashboard_key()
    host, port, *_ = listener.getsockname()
    if not key and not wire.is_loopback(f"{host}:{port}"):
        raise BadInput(f"cannot serve the dashboard on {host} without a token: set DIFFBENCH_TOKEN")
    chain, private_key = access.certificate() or (None, None)
    config = uvicorn.Config(
        _application(store, key),
        ssl_certfile=chain,
        ssl_keyfile=private_key,
        headers=_HEADERS,
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        # The first visitor would otherwise wait while SciPy loads.
        wait([changes.comparison(store)], _WARM_UP_SECONDS)
        yield
    finally:
        server.should_exit = True
        thread.join()
