"""An HTTP server on loopback, with configurable failures."""

import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class RangeRequestHandler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        with suppress(ConnectionError):  # the client may abandon a response
            super().handle()

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.server.drop_count and body:
            self.server.drop_count -= 1
            self.close_connection, body = True, body[: len(body) // 2]
        self.wfile.write(body)

    def reply_with_range(self, start, stop):
        data = self.server.data
        size = len(data) if self.server.states_size else "*"
        if start >= len(data):
            self.reply(416)
            return
        start, stop = self.server.adjust_range(start, stop)
        stop = min(stop, len(data))
        self.reply(206, data[start:stop], Content_Range=f"bytes {start}-{stop - 1}/{size}")

    def do_GET(self):
        server, data = self.server, self.server.data
        server.requests.append(dict(self.headers))
        range_match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if server.scripted_responses:
            server.scripted_responses.pop(0)(self)
        elif server.is_unresponsive:
            server.stop_event.wait(10)
            self.close_connection = True
        elif server.redirect:
            self.reply(server.redirect_status, Location=server.redirect)
        elif not urlsplit(self.path).path.startswith("/scene.lfnf"):
            self.reply(404)
        elif range_match and server.supports_ranges:
            self.reply_with_range(int(range_match[1]), int(range_match[2]) + 1)
        else:
            self.reply(200, data)


@contextmanager
def serve_bytes(data):
    """Yield a running server that serves `data` at `server.url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), RangeRequestHandler) as server:
        server.data, server.requests, server.stop_event = data, [], threading.Event()
        server.supports_ranges, server.drop_count, server.is_unresponsive, server.redirect = (
            True,
            0,
            False,
            None,
        )
        server.redirect_status, server.states_size = 302, True
        server.adjust_range = lambda start, stop: (start, stop)
        server.scripted_responses = []  # functions of the handler, each used for one request
        server.url = f"http://127.0.0.1:{server.server_port}/scene.lfnf"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stop_event.set()
            server.shutdown()
