"""HTTP semantics, against loopback servers. Every credential is a dummy."""

import base64
import gzip
import shutil
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.container.file_index import PREAMBLE_BYTES
from lfnf.container.remote import http_client
from lfnf.container.remote.http_source import HttpSource
from lfnf.container.remote.transfer import MIN_BYTES_PER_TIMEOUT, Transfer
from tests.server import serve_bytes

SECRET = "hunter2"
TRICKLE_PREFIXES = {
    "headers": "HTTP/1.1 206 Partial Content\r\nX-Padding: ",
    "body": "HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 0-99999999/*\r\n\r\n",
}


@pytest.fixture
def server(tiny_file, monkeypatch):
    monkeypatch.setattr(
        HttpSource, "initial_read_bytes", 64
    )  # so that the file takes several requests
    with serve_bytes(tiny_file.data) as running:
        yield running


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    delays = []
    monkeypatch.setattr(Transfer, "wait_before_retry", lambda _, seconds: delays.append(seconds))
    return delays


@pytest.fixture
def netrc(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login netrc password dummy\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


@pytest.fixture(scope="module")
def expected_view(tiny_file):
    return lfnf.open(tiny_file.data)[1, 2]


def encode_basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


def create_response(status, body=b"", **headers):
    return lambda handler: handler.reply(status, body, **headers)


class EndlessResponse:
    """Sends `prefix`, then one byte at a time until the client disconnects."""

    def __init__(self, prefix):
        self.prefix = prefix.encode() if isinstance(prefix, str) else prefix
        self.started, self.disconnected = threading.Event(), threading.Event()

    def __call__(self, handler):
        handler.close_connection = True
        try:
            handler.wfile.write(self.prefix)
            self.started.set()
            for _ in range(1000):
                handler.wfile.write(b"x")
                time.sleep(0.02)
        except ConnectionError:
            self.disconnected.set()


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_transient_status_is_retried_with_exponential_backoff(server, retry_delays, status):
    server.scripted_responses = [create_response(status)] * 3
    lfnf.open(server.url).close()
    np.testing.assert_allclose(retry_delays, [0.25, 0.5, 1], rtol=0.25)


def test_retries_are_limited_and_client_errors_are_not_retried(server):
    for status, request_count in ((503, http_client.MAX_ATTEMPTS), (403, 1)):
        server.requests, server.scripted_responses = [], [create_response(status)] * 9
        with pytest.raises(errors.AccessError, match=f"^{server.url}: HTTP status {status}"):
            lfnf.open(server.url)
        assert len(server.requests) == request_count


def test_retry_after_is_honoured_up_to_the_timeout(server, retry_delays):
    values = "7", formatdate(time.time() + 1000, usegmt=True), "soon", "3000"
    server.scripted_responses = [create_response(429, Retry_After=value) for value in values]
    with pytest.raises(errors.AccessError, match="429, and its Retry-After of 3000 s exceeds"):
        lfnf.open(server.url, timeout=2000)
    np.testing.assert_allclose(retry_delays, [7, 1000, 1], rtol=0.25)


@pytest.mark.parametrize("states_size", [True, False])
@pytest.mark.parametrize(
    "adjust_range",
    [
        lambda start, stop: (start, stop),
        lambda start, stop: (start, min(stop, start + 200)),
        lambda start, stop: (start, stop + 777),
        lambda start, stop: (start // 500 * 500, 1 << 30),
    ],
    ids=["exact", "shorter", "longer", "aligned"],
)
def test_any_valid_partial_response_is_accepted(server, expected_view, adjust_range, states_size):
    server.adjust_range, server.states_size = adjust_range, states_size
    with lfnf.open(server.url) as field:
        assert field.complete
        np.testing.assert_array_equal(field[1, 2], expected_view)


def test_wrong_file_size_is_detected_when_the_server_does_not_state_it(server, tiny_file):
    server.states_size, server.data = False, tiny_file.data[:-9]
    with pytest.raises(errors.CorruptError, match=f"it has {len(server.data):,} of"):
        lfnf.open(server.url)
    server.data = tiny_file.data + b"more"
    with pytest.raises(errors.MalformedError, match="nothing follows"):
        lfnf.open(server.url)


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"Content_Range": "bytes 0-3/99", "Content_Encoding": "gzip"}, "Content-Encoding 'gzip'"),
        ({"Content_Range": "bytes 5-8/99"}, "with Content-Range 'bytes 5-8/99'"),
        ({}, "with Content-Range None"),
    ],
)
def test_unusable_partial_response_is_named(server, headers, message):
    server.scripted_responses = [create_response(206, b"abcd", **headers)]
    with pytest.raises(errors.AccessError, match=message):
        lfnf.open(server.url)


def test_compressed_full_response_is_decoded(server, tiny_file, expected_view):
    body = gzip.compress(tiny_file.data)
    server.scripted_responses = [create_response(200, body, Content_Encoding="gzip")]
    with lfnf.open(server.url) as field:
        np.testing.assert_array_equal(field[1, 2], expected_view)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_only_a_permanent_redirect_is_remembered(server, status):
    with serve_bytes(b"") as redirecting_server:
        redirecting_server.redirect, redirecting_server.redirect_status = server.url, status
        lfnf.open(redirecting_server.url, headers={"X-Token": SECRET}).close()
    assert len(server.requests) == 2
    assert len(redirecting_server.requests) == (1 if status in (301, 308) else 2)
    assert all("X-Token" not in request for request in server.requests)


def test_expired_permanent_redirect_is_followed_again(server, expected_view):
    with serve_bytes(b"") as redirecting_server:
        redirecting_server.redirect, redirecting_server.redirect_status = server.url, 301
        with lfnf.open(redirecting_server.url) as field:
            server.scripted_responses = [create_response(403)]
            np.testing.assert_array_equal(field[1, 2], expected_view)
    assert len(redirecting_server.requests) == 2


def test_redirect_loop_is_an_error(server):
    server.redirect = "/scene.lfnf"
    with pytest.raises(errors.AccessError, match="more than 30 redirects"):
        lfnf.open(server.url)


def test_redirect_body_is_not_read(server):
    redirect = EndlessResponse("HTTP/1.1 302 Found\r\nLocation: /scene.lfnf\r\n\r\n")
    server.scripted_responses = [redirect]
    lfnf.open(server.url).close()
    assert redirect.disconnected.wait(10)


def test_full_download_stops_at_the_first_failed_check(server, tiny_file, monkeypatch):
    header = tiny_file.data[: lfnf.open(tiny_file.data).info().header_bytes]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(header)))
    for prefix, limits, message in (
        (b"<!doctype html><html>", {}, "signature"),
        (header[:PREAMBLE_BYTES], {"header_bytes": 10}, "header_bytes"),
        (header, {"side": 10}, "side"),
        (header, {}, "that are free in"),
    ):
        response = EndlessResponse(b"HTTP/1.1 200 OK\r\n\r\n" + prefix)
        server.scripted_responses = [response]
        with pytest.raises(lfnf.LfnfError, match=message):
            lfnf.open(server.url, limits=lfnf.Limits(**limits))
        assert response.disconnected.wait(10)


def test_full_download_stops_at_the_declared_size(server, tiny_file):
    server.scripted_responses = [
        response := EndlessResponse(b"HTTP/1.1 200 OK\r\n\r\n" + tiny_file.data)
    ]
    with pytest.raises(errors.MalformedError, match="nothing follows"):
        lfnf.open(server.url)
    assert response.disconnected.wait(10)


@pytest.mark.parametrize("stage", TRICKLE_PREFIXES)
def test_timeout_stops_a_trickling_response(server, stage):
    server.scripted_responses = [response := EndlessResponse(TRICKLE_PREFIXES[stage])]
    with pytest.raises(errors.AccessError, match=r"no answer in 0\.3 s"):
        lfnf.open(server.url, timeout=0.3)
    assert not response.started.is_set() or response.disconnected.wait(10)


def test_progress_extends_the_timeout(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(
        "lfnf.container.remote.transfer.time", SimpleNamespace(monotonic=lambda: clock.seconds)
    )
    transfer = Transfer(lambda: False, timeout=10)

    def receive(byte_count):
        for _ in range(3):
            clock.seconds += 9
            transfer.record_progress(byte_count)
        time.sleep(0.1)  # so that the caller checks the deadline
        return byte_count

    assert transfer.map(receive, [MIN_BYTES_PER_TIMEOUT]) == [MIN_BYTES_PER_TIMEOUT]


@pytest.mark.parametrize("stage", TRICKLE_PREFIXES)
@pytest.mark.parametrize("interruption", ["cancel", "close"])
def test_cancel_and_close_stop_a_trickling_response(server, stage, interruption):
    response, cancel = EndlessResponse(TRICKLE_PREFIXES[stage]), threading.Event()
    with lfnf.open(server.url) as field, ThreadPoolExecutor() as pool:
        server.scripted_responses = [response]
        future = pool.submit(field.view, 1, 2, cancel=cancel)
        assert response.started.wait(10)
        if interruption == "cancel":
            cancel.set()
            expected = errors.CancelledError, f"{server.url}: cancelled"
        else:
            field.close()
            expected = errors.AccessError, f"{server.url}: the light field is closed"
        error = future.exception(10)
        assert (type(error), str(error)) == expected
        assert response.disconnected.wait(10)


def test_cancel_stops_a_call_that_waits_for_another_threads_fetch(server):
    response = EndlessResponse(TRICKLE_PREFIXES["body"])
    with ThreadPoolExecutor() as pool, lfnf.open(server.url) as field:
        server.scripted_responses = [response]
        blocked_call = pool.submit(field.view, 1, 2)
        assert response.started.wait(10)
        cancel = SimpleNamespace(is_set=iter([False, True]).__next__)
        with pytest.raises(errors.CancelledError):
            field.view(1, 2, cancel=cancel)
        assert not blocked_call.done()


@pytest.mark.parametrize(
    ("userinfo", "headers", "expected"),
    [
        ("", {"authorization": "Bearer TOKEN"}, "Bearer TOKEN"),
        ("user:p%40ss@", {"Authorization": "Bearer TOKEN"}, "Bearer TOKEN"),
        ("user:p%40ss@", {}, encode_basic("user:p@ss")),
        ("token@", {}, encode_basic("token:")),
        ("", {}, encode_basic("netrc:dummy")),
    ],
)
def test_credentials_have_a_precedence_and_stay_on_their_origin(
    server, netrc, userinfo, headers, expected
):
    with serve_bytes(b"") as redirecting_server:
        redirecting_server.scripted_responses = [
            create_response(302, Location=redirecting_server.url)
        ]
        redirecting_server.redirect = server.url
        lfnf.open(redirecting_server.url.replace("//", f"//{userinfo}"), headers=headers).close()
    assert {
        value
        for r in redirecting_server.requests
        for k, value in r.items()
        if k.title() == "Authorization"
    } == {expected}
    assert all("authorization" not in map(str.lower, request) for request in server.requests)


def test_proxy_and_ca_bundle_come_from_the_environment(server, monkeypatch, tmp_path):
    with serve_bytes(b"") as origin:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("NO_PROXY", "")
        monkeypatch.setenv("http_proxy", f"http://user:dummy@127.0.0.1:{server.server_port}")
        lfnf.open(origin.url).close()
        assert not origin.requests
        assert server.requests[0]["Proxy-Authorization"] == encode_basic("user:dummy")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "missing.pem"))
        with pytest.raises(errors.AccessError, match="CA certificate bundle"):
            lfnf.open(origin.url.replace("http:", "https:"))


def test_no_traceback_contains_a_secret(server):
    with serve_bytes(b"") as stopped_server:
        pass
    suffix = f"?signature={SECRET}"
    userinfo = f"//user:{SECRET}@"
    for url, headers in (
        (stopped_server.url, {}),
        (server.url.replace("http:", "https:"), {}),
        (server.url.replace("scene", "missing"), {}),
        (server.url, {"X-Token": f"{SECRET}\n"}),
        ("http://[broken/scene.lfnf", {}),
        ("http://127.0.0.1:port/scene.lfnf", {}),
        ("memory://missing.lfnf", {}),
        ("simplecache::memory://missing.lfnf", {}),
    ):
        secret_url = url.replace("//", userinfo) + suffix
        with pytest.raises(errors.AccessError) as caught:
            lfnf.open(secret_url, headers=headers, timeout=2)
        assert str(caught.value).startswith(f"{url}: ")
        assert SECRET not in "".join(traceback.format_exception(caught.value))
        assert caught.value.__context__ is None
