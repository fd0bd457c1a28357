"""The viewer's web server, which accepts requests only from its own page on this machine."""

import asyncio
import json
import os
import secrets
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from lfnf.errors import AccessError, ArgumentError, LfnfError
from lfnf.viewer.handlers import ENDPOINTS, ApiHandlers, ApiRequest

HOST = "127.0.0.1"
WORKER_COUNT = 6  # a browser's connections to one server, so that a slow request blocks no other
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # the address contains the secret
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def listen_on_port(port: int) -> socket.socket:
    """Return a socket that listens on `port` of `HOST`, or on any free port if it is 0.

    Raises `ArgumentError` for an invalid `port`, and `AccessError` for an unavailable one.
    """
    if port not in range(1 << 16):
        raise ArgumentError(f"--port must be 0 to 65535, not {port}")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise AccessError(f"cannot listen on port {port}: {cause}; try another --port") from error


def listen_on_preferred_port(port: int) -> socket.socket:
    """Return a socket that listens on `port`, or on any free port if that is in use."""
    with suppress(AccessError):
        return listen_on_port(port)
    return listen_on_port(0)


def format_address(listener: socket.socket, secret: str) -> str:
    """Return the URL of the page that `listener` serves."""
    return f"http://{HOST}:{listener.getsockname()[1]}/{secret}/"


def _create_access_middleware(port: int, secret: str) -> Middleware:
    path_prefix = f"/{secret}/".encode()
    allowed_hosts = {f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")}

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host")
        is_cross_origin = request.headers.get("Origin", f"http://{host}") != f"http://{host}"
        is_cross_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        # Another site may link to the page, but may not load its scripts or call its API.
        is_index_page = request.match_info.get("file_name") == ""
        if host not in allowed_hosts or is_cross_origin or (is_cross_site and not is_index_page):
            return web.Response(status=403, text="lfnf-view accepts requests only from its page")
        prefix = request.raw_path[: len(path_prefix)].encode("ascii", "replace")
        if not secrets.compare_digest(prefix, path_prefix):
            return web.Response(status=403, text="open the full address that lfnf-view printed")
        response = await handler(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    return check_access


def _call_endpoint(handlers: ApiHandlers, endpoint: str, request: ApiRequest) -> web.Response:
    start_time = time.perf_counter()
    try:
        result = ENDPOINTS[endpoint](handlers, request)
    except LfnfError as error:
        status = 400 if isinstance(error, ArgumentError) else 500
        return web.Response(status=status, text=str(error))
    if isinstance(result, dict):
        return web.json_response(result)
    height, width, channel_count = result.samples.shape
    layout = {
        "height": height,
        "width": width,
        "channelCount": channel_count,
        "bitDepth": result.bit_depth,
        "renderMs": 1000 * (time.perf_counter() - start_time),
    }
    return web.Response(body=result.samples.tobytes(), headers={"X-Frame": json.dumps(layout)})


def _create_application(handlers: ApiHandlers, port: int, secret: str) -> web.Application:
    page_directory = resources.files(__package__) / "page"
    page_files = {
        entry.name: entry.read_bytes() for entry in page_directory.iterdir() if entry.is_file()
    }
    instance_id = secrets.token_hex(8)  # by which the page detects a restart
    pool = ThreadPoolExecutor(WORKER_COUNT, "lfnf-view")

    async def handle_file_request(request: web.Request) -> web.Response:
        if (file_name := request.match_info["file_name"] or "index.html") not in page_files:
            return web.Response(status=404, text="not found")
        content_type = _CONTENT_TYPES[file_name.rpartition(".")[2]]
        return web.Response(body=page_files[file_name], content_type=content_type, charset="utf-8")

    async def handle_api_request(request: web.Request) -> web.Response:
        endpoint, cancel = request.match_info["endpoint"], threading.Event()
        api_request = ApiRequest(request.query, handlers.scene.shape, cancel)
        try:
            loop = asyncio.get_running_loop()
            response = await loop.run_in_executor(
                pool, _call_endpoint, handlers, endpoint, api_request
            )
        finally:
            cancel.set()  # stops the worker if the page aborted the request
        response.headers["X-Instance"] = instance_id
        return response

    app = web.Application(middlewares=[_create_access_middleware(port, secret)])
    # The middleware compares the secret, because the router's comparison is not constant-time.
    app.router.add_get(f"/{{secret}}/api/{{endpoint:{'|'.join(ENDPOINTS)}}}", handle_api_request)
    app.router.add_get("/{secret}/{file_name:[a-z.]*}", handle_file_request)
    return app


def run_server(handlers: ApiHandlers, listener: socket.socket, secret: str) -> None:
    """Serve the page and `handlers` on `listener`, under the path `secret`, until interrupted."""
    app = _create_application(handlers, listener.getsockname()[1], secret)
    web.run_app(
        app,
        sock=listener,
        print=None,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.5,
    )
