"""The page while its server restarts, and while a remote file arrives or fails."""

import threading

import numpy as np

import lfnf
from lfnf.conformance.cases import VECTOR_DIRECTORY
from tests.server import serve_bytes
from tests.viewer.pages import expect, open_page, read_canvas, read_state
from tests.viewer.processes import run_viewer


def test_the_page_survives_a_restart_and_reloads_for_another_file(page, tiny_file, tmp_path):
    (path := tmp_path / "scene.lfnf").write_bytes(tiny_file.data)
    downloads = []
    page.on("download", lambda download: downloads.append(download))
    with run_viewer(path) as address:
        open_page(page, address)
    expect(page.locator("#message")).to_contain_text("has stopped")
    page.keyboard.press("ArrowLeft")
    page.click("#save")
    expect(page.locator("#save")).to_have_text("Save")
    with run_viewer(path) as second_address:
        assert second_address == address
        np.testing.assert_allclose(read_canvas(page), lfnf.open(path)[1, 1], atol=1)
        expect(page.locator("#message")).to_be_hidden()
        assert read_state(page) == {"col": 1}
    assert not downloads
    path.write_bytes((VECTOR_DIRECTORY / "layered.lfnf").read_bytes())
    with run_viewer(path):
        expect(page.locator("#file-info")).to_contain_text("each 36 × 28")  # noqa: RUF001
        np.testing.assert_allclose(read_canvas(page), lfnf.open(path)[1, 2], atol=1)
        page.goto("about:blank")


def test_a_server_without_range_gives_an_early_image_and_a_failure_is_retried(
    page, start_viewer, tiled_file
):
    data, drop_event, recover_event = tiled_file.data, threading.Event(), threading.Event()

    def send_start_and_drop(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", len(data))
        handler.end_headers()
        handler.wfile.write(data[: len(data) // 3])
        drop_event.wait(60)
        handler.close_connection = True

    def send_after_recovery(handler):
        recover_event.wait(60)
        handler.reply(200, data)

    expected = lfnf.open(data)[1, 2]
    with serve_bytes(data) as remote:
        remote.scripted_responses += [
            send_start_and_drop,
            lambda handler: handler.reply(404),
            send_after_recovery,
        ]
        page.goto(start_viewer(remote.url))
        assert 1 < np.abs(read_canvas(page) - expected.astype(int)).mean() < expected.std()
        drop_event.set()
        expect(page.locator("#message")).to_contain_text("HTTP status 404; retrying")
        recover_event.set()
        expect(page.locator("#status")).to_contain_text("100%")
        np.testing.assert_allclose(read_canvas(page), expected, atol=1)
