"""What every foodtail server shares: the listening socket, uvicorn and the browser safeguards."""

import ipaddress
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foodtail.core.errors import FoodtailError

SHUTDOWN_TIMEOUT = 30  # seconds for the requests in progress
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_base_app(title: str, *, is_loopback_only: bool = True, **options: Any) -> FastAPI:
    """Return an app with `SecurityMiddleware`, and without the docs pages, which need a CDN.

    Set `is_loopback_only=False` only if the app authenticates its requests.
    """
    app = FastAPI(
        title=title, docs_url=None, redoc_url=None, telemetry={"auto_configure": False}, **options
    )
    app.add_middleware(SecurityMiddleware, is_loopback_only=is_loopback_only)
    return app


class SecurityMiddleware:
    """Adds `SECURITY_HEADERS`, and keeps other sites' pages from using a loopback server."""

    def __init__(self, app: ASGIApp, is_loopback_only: bool) -> None:
        self.app, self.is_loopback_only = app, is_loopback_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self.app
        if scope["type"] == "http" and self.is_loopback_only and (reason := _check_source(scope)):
            app = JSONResponse({"detail": reason}, 403)
        await app(scope, receive, send_with_headers)


def _check_source(scope: Scope) -> str | None:
    """Return the reason to refuse a request as DNS rebinding or cross-site request forgery."""
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    try:
        host_name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        host_name = ""
    if not is_loopback(host_name):
        return f"The Host header is {host!r}, expected localhost or a loopback address."
    origin = headers.get("origin")
    if origin and origin.partition("://")[2] != host:
        return f"The Origin header is {origin!r}: cross-origin requests are not allowed."
    site = headers.get("sec-fetch-site")  # an <img> or a <script> sends no Origin
    if site in ("cross-site", "same-site") and headers.get("sec-fetch-mode") != "navigate":
        return f"The Sec-Fetch-Site header is {site!r}: cross-origin requests are not allowed."
    return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket. If `port` is 0, the system chooses a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise FoodtailError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another with --port."
        ) from error
    # Connections inherit this. Without it, a delayed ACK holds each response's body for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server that logs only warnings and errors. Set its `should_exit` to stop it."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        http="httptools",
        ws="none",
        lifespan="on",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT,
    )
    return uvicorn.Server(config)


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests in progress."""
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again after its shutdown
        create_server(app).run([listener])
