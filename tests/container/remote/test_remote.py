import pickle

import fsspec
import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.container.remote import http_client
from tests.server import serve_bytes


@pytest.fixture
def server(tiled_file, monkeypatch):
    monkeypatch.setattr(http_client, "INITIAL_BACKOFF_SECONDS", 0.001)
    with serve_bytes(tiled_file.data) as running:
        yield running


@pytest.fixture(scope="module")
def expected_view(tiled_file):
    return lfnf.open(tiled_file.data)[1, 2]


def test_the_first_view_takes_at_most_three_requests(server, expected_view):
    with lfnf.open(server.url, headers={"X-Token": "secret"}) as field:
        np.testing.assert_array_equal(field[1, 2], expected_view)
        assert len(server.requests) <= 3
        assert all(request["X-Token"] == "secret" for request in server.requests)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(field))[1, 2], expected_view)


def test_a_pixel_fetches_under_a_third_of_the_file(server, expected_view):
    with lfnf.open(server.url) as field:
        np.testing.assert_allclose(field[1, 2, 30, 40], expected_view[30, 40], atol=1)
        byte_ranges = [
            request["Range"].removeprefix("bytes=").split("-") for request in server.requests
        ]
        assert (
            field.bytes_read
            == sum(int(last) + 1 - int(first) for first, last in byte_ranges)
            < field.file_size / 3
        )


def test_a_server_that_ignores_range_receives_one_request(server, expected_view):
    server.supports_ranges = False
    with lfnf.open(server.url) as field:
        np.testing.assert_array_equal(field[1, 2], expected_view)
        assert (len(server.requests), field.bytes_read) == (1, field.file_size)


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_a_dropped_connection_is_retried(server, expected_view, supports_ranges):
    server.supports_ranges, server.drop_count = supports_ranges, 2
    with lfnf.open(server.url) as field:
        np.testing.assert_array_equal(field[1, 2], expected_view)


def test_read_succeeds_after_an_earlier_one_exhausted_its_retries(server, expected_view):
    with lfnf.open(server.url) as field:
        server.drop_count = 100
        with pytest.raises(errors.AccessError, match="connection failed"):
            field[1, 2]
        server.drop_count = 0
        np.testing.assert_array_equal(field[1, 2], expected_view)


@pytest.mark.parametrize(
    "change", [lambda data: data + b"more", lambda data: data[::-1]], ids=["size", "content"]
)
def test_a_file_that_changes_between_reads_is_an_error(server, change):
    with lfnf.open(server.url) as field:
        server.data = change(server.data)
        with pytest.raises(errors.CorruptError, match="changed since it was opened"):
            field[1, 2]


def test_an_unresponsive_server_times_out(server):
    server.is_unresponsive = True
    with pytest.raises(errors.AccessError, match=r"no answer in 0\.2 s"):
        lfnf.open(server.url, timeout=0.2)


def test_a_failure_gives_the_status_and_no_secret(server):
    url = (
        server.url.replace("//", "//user:hunter2@").replace("scene", "other") + "?signature=hunter2"
    )
    with pytest.raises(errors.AccessError, match="404") as caught:
        lfnf.open(url)
    assert "hunter2" not in str(caught.value)


def test_headers_do_not_follow_a_redirect_to_another_origin(server):
    with serve_bytes(b"") as redirecting_server:
        redirecting_server.redirect = server.url
        with lfnf.open(redirecting_server.url, headers={"X-Token": "secret"}) as field:
            assert field.shape[:2] == (3, 4)
    assert "X-Token" in redirecting_server.requests[0]
    assert all("X-Token" not in request for request in server.requests)


def test_a_string_without_a_scheme_is_a_path(server):
    with pytest.raises(errors.AccessError, match="cannot read"):
        lfnf.open(server.url.removeprefix("http://"))
    assert not server.requests


def test_other_schemes_use_fsspec(tiled_file, expected_view):
    fsspec.filesystem("memory").pipe("/scene.lfnf", tiled_file.data)
    np.testing.assert_array_equal(lfnf.open("memory://scene.lfnf")[1, 2], expected_view)
    with pytest.raises(errors.AccessError, match="FileNotFound"):
        lfnf.open("memory://other.lfnf")
