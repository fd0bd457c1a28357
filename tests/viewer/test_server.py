import json
import socket
from urllib.parse import urljoin

import numpy as np
import pytest
import requests

import lfnf
from lfnf.cli import view as command
from tests.server import serve_bytes
from tools.vectors.drafts import EditableFile


@pytest.fixture(scope="module")
def address(start_viewer, packed_scene):
    return start_viewer(packed_scene.path)


def fetch_image(address, endpoint, **parameters):
    response = requests.get(f"{address}api/{endpoint}", parameters)
    layout = json.loads(response.headers["X-Frame"])
    shape = layout["height"], layout["width"], layout["channelCount"]
    return np.frombuffer(response.content, np.uint8).reshape(shape)


def assert_equal_except_rounding_ties(actual, expected):
    """This process has the checked kernels, which fuse other multiply-adds than the server's."""
    np.testing.assert_allclose(actual, expected, atol=1)
    assert np.mean(actual != expected) < 1e-3


def test_server_listens_on_loopback_and_accepts_only_its_own_page(address):
    assert address.startswith("http://127.0.0.1:")
    assert requests.get(f"{address}api/info", headers={"Origin": urljoin(address, "/")[:-1]}).ok
    cross_site_headers = (
        {"Host": "example.org"},
        {"Origin": "http://example.org"},
        {"Sec-Fetch-Site": "cross-site"},
    )
    for headers in cross_site_headers:
        assert requests.get(f"{address}api/info", headers=headers).status_code == 403
    for path in (
        "server.py",
        "..%2Fserver.py",
        "page/index.html",
        "api/get_fetch_status",
        "api/_render_view_pair",
    ):
        assert requests.get(address + path).status_code == 404


@pytest.mark.parametrize(
    "query",
    [
        "row=4&col=0",
        "row=nan&col=0",
        "col=0",
        "row=0&col=0&shrink=0",
        "row=0&col=0&aperture=1&focus=1e9",
        "row=0&col=0&side=neither",
    ],
)
def test_every_parameter_is_bounded(address, query):
    assert requests.get(f"{address}api/colour?{query}").status_code == 400


def test_images_match_the_public_decoder(address, packed_scene):
    field, ray = lfnf.open(packed_scene.path), {"row": 1, "col": 3, "y": 20, "x": 31}
    assert_equal_except_rounding_ties(
        fetch_image(address, "colour", row=1.5, col=2), field.view(1.5, 2)
    )
    refocused = field.refocus(-1, 2, centre=(1, 3))
    assert_equal_except_rounding_ties(
        fetch_image(address, "colour", focus=-1, aperture=2, **ray), refocused
    )
    np.testing.assert_allclose(fetch_image(address, "epi_h", **ray), field[1, :, 20], atol=1)
    np.testing.assert_allclose(
        fetch_image(address, "epi_v", **ray), field[:, 3, :, 31].swapaxes(0, 1), atol=1
    )


def test_a_source_with_no_geometry_blends_and_focuses(start_viewer, tmp_path):
    texture = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    field = np.stack([np.roll(texture, -2 * col, 1) for col in range(5)])[None]
    np.save(tmp_path / "row.npy", field)
    address = start_viewer(tmp_path / "row.npy")
    np.testing.assert_allclose(
        fetch_image(address, "colour", row=0, col=1.5), field[0, 1:3].mean(0), atol=0.5
    )
    refocused = fetch_image(address, "colour", row=0, col=2, focus=2, aperture=2)
    np.testing.assert_array_equal(refocused, field[0, 2])


def test_headers_reach_a_url_with_source_flags_but_no_other_origin(start_viewer, tiny_file):
    header_flags = "--header", "Authorization: Bearer TOKEN", "--no-check"
    with serve_bytes(tiny_file.data) as remote, serve_bytes(tiny_file.data) as other_remote:
        address = start_viewer(remote.url, *header_flags, "--views", "1:3,1:4")
        assert_equal_except_rounding_ties(
            fetch_image(address, "colour", row=0, col=0), lfnf.open(tiny_file.data)[1, 1]
        )
        assert start_viewer(remote.url, *header_flags, "--reference", other_remote.url)
    assert {request.get("Authorization") for request in remote.requests} == {"Bearer TOKEN"}
    assert {request.get("Authorization") for request in other_remote.requests} == {None}


def test_corrupt_file_or_occupied_port_prints_a_one_line_error(tmp_path, tiny_file, capsys):
    (path := tmp_path / "a.lfnf").write_bytes(tiny_file.data[:-1] + bytes([tiny_file.data[-1] ^ 1]))
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied_socket,
        serve_bytes(tiny_file.data[:-9]) as server,
    ):
        arguments_by_cause = {
            "checksum": [path],
            "--port": [path, "--port", occupied_socket.getsockname()[1]],
            "cut short": [server.url],
        }
        for cause, arguments in arguments_by_cause.items():
            assert command.main([*map(str, arguments), "--no-browser"]) == 1
            [message] = capsys.readouterr().err.splitlines()
            assert cause in message


def test_notebook_preview_has_an_image_and_escapes_metadata(tiny_file):
    field = lfnf.open(
        bytes(EditableFile.from_bytes(tiny_file.data).replace_header(meta='{"note": "<script>"}'))
    )
    html = field._repr_html_()
    assert all(text in html for text in ("data:image/png", "3x4 views", "&lt;script&gt;"))
