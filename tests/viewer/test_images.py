"""What the page shows, reads and saves, against the decoder and the sources."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf.conformance.cases import VECTOR_DIRECTORY
from tests.server import serve_bytes
from tests.viewer.pages import (
    MARKUP,
    convert_to_rgba,
    drag_mouse,
    expect,
    get_centre,
    get_screen_point,
    open_page,
    read_canvas,
    read_state,
    save_image,
    wait_for_final_frame,
    wait_until,
)
from tools.vectors.drafts import EditableFile


@pytest.fixture(scope="module")
def address(start_viewer, packed_scene, scene, tmp_path_factory):
    directory = tmp_path_factory.mktemp("viewer")
    np.save(directory / "scene.npy", scene)
    editable_file = EditableFile.from_bytes(Path(packed_scene.path).read_bytes()).replace_header(
        meta=json.dumps({"note": MARKUP})
    )
    (directory / "a&lt;b.lfnf").write_bytes(bytes(editable_file))
    return start_viewer(directory / "a&lt;b.lfnf", "--reference", directory / "scene.npy")


@pytest.fixture(scope="module")
def field(packed_scene):
    return lfnf.open(packed_scene.path)


def read_samples(page):
    return [int(text) for text in page.inner_text("#samples").split(",")]


def test_drag_has_one_pending_frame_and_survives_a_reload(page, address, field):
    pending_requests, pending_counts = set(), []
    page.goto(address)
    np.testing.assert_allclose(read_canvas(page), field[2, 2], atol=1)

    def record_request(request):
        if "colour" in request.url:
            pending_requests.add(request)
            pending_counts.append(len(pending_requests))

    page.on("request", record_request)
    page.on("response", lambda response: pending_requests.discard(response.request))
    page.on("requestfailed", lambda request: pending_requests.discard(request))
    drag_mouse(page, (500, 300), (50, 40))
    state, image = read_state(page), read_canvas(page)
    assert 1 < state["row"] < 2 and 1 < state["col"] < 2
    assert max(pending_counts) <= 2  # and the second only while it is being cancelled
    np.testing.assert_allclose(image, field.view(state["row"], state["col"]), atol=1)
    page.reload()
    np.testing.assert_array_equal(read_canvas(page), image)


def test_the_widest_aperture_has_every_view_and_survives_a_reload(page, start_viewer, tmp_path):
    views = np.zeros((9, 9, 8, 8, 1), np.uint8)
    views[::8, ::8] = 243  # only the corners, which are on the rim of the aperture
    np.save(tmp_path / "corners.npy", views)
    open_page(page, start_viewer(tmp_path / "corners.npy", "--no-check"))
    page.locator("#aperture").press("End")
    for _ in range(2):
        assert read_state(page)["aperture"] == 5.657
        np.testing.assert_array_equal(read_canvas(page), 243 * 4 // 81)
        page.reload()


def test_click_focuses_on_the_clicked_pixel(page, address, field):
    open_page(page, address)
    page.mouse.click(*get_screen_point(page, field.shape, 54, 68))
    wait_until(page, lambda: "aperture" in read_state(page))
    state = read_state(page)
    assert state["focus"] == pytest.approx(field.disparity(2, 2)[54, 68], abs=0.001)
    expected = field.refocus(state["focus"], state["aperture"], centre=(2, 2))
    np.testing.assert_allclose(read_canvas(page), expected, atol=1)


def test_the_cursor_reads_what_is_shown_and_marks_it_in_the_epis(page, address, field, scene):
    open_page(page, f"{address}#aperture=2&focus=1.5&row=1&col=3")
    page.mouse.move(*(point := get_screen_point(page, field.shape, 30, 20)))
    expect(page.locator("#cursor-position")).to_have_text("y 30, x 20")
    assert read_samples(page) == read_canvas(page)[30, 20].tolist() != field[1, 3, 30, 20].tolist()
    for selector, axis, fraction in (
        ("#horizontal-epi", 0, 3.5 / 5),
        ("#vertical-epi", 1, 1.5 / 4),
    ):
        box = page.locator(selector).bounding_box()
        expected = [box["x"] + fraction * box["width"], box["y"] + fraction * box["height"]]
        expected[axis] = point[axis]
        np.testing.assert_allclose(get_centre(page, f"{selector} .marker"), expected, atol=1)
    wait_until(page, lambda: np.allclose(read_canvas(page, "epi_h"), field[1, :, 30], atol=1))

    page.goto(f"{address}#mode=disparity")
    expect(page.locator("#samples")).to_have_text(
        f"{field.disparity(2, 2)[30, 20]:.2f} px per view"
    )
    page.goto(f"{address}#mode=wipe")
    expect(page.locator("#samples")).to_have_text(", ".join(map(str, scene[2, 2, 30, 20])))
    wait_until(page, lambda: np.array_equal(read_canvas(page, "epi_h"), scene[2, :, 30]))

    page.goto(f"{address}#")
    page.keyboard.press("+")
    expect(page.locator("#cursor-position")).to_have_text("y 31, x 25")
    page.keyboard.press("Space")
    script = """() => [
        [...document.getElementById("frame").getContext("2d").getImageData(25, 31, 1, 1).data],
        document.getElementById("samples").textContent, document.getElementById("frame").width]"""
    epis, texts = set(), set()

    def check_sweep():
        pixel, text, width = page.evaluate(script)
        assert width < field.shape[3] or text == ", ".join(map(str, pixel[:3]))
        texts.add(text)
        epis.add(page.locator("#epi_h").evaluate("canvas => canvas.toDataURL()"))
        return min(len(texts), len(epis)) >= 3

    wait_until(page, check_sweep)


def test_comparison_modes_and_saved_image_match_the_sources(page, address, field, scene):
    open_page(page, f"{address}#mode=wipe&row=0.9&col=3&wipe=0.25")
    expected = lfnf.score(scene, field, metrics="psnr")["psnr"]["views"].values[1, 3]
    expect(page.locator("#scores")).to_contain_text(f"{expected:.2f} dB")
    saved = save_image(page)[..., :3]
    np.testing.assert_array_equal(saved, read_canvas(page))
    np.testing.assert_array_equal(saved[:, :22], scene[1, 3, :, :22])
    np.testing.assert_allclose(saved[:, 22:], field[1, 3][:, 22:], atol=1)
    divider_x = get_screen_point(page, field.shape, 0, 21.5)[0]
    assert get_centre(page, "#divider")[0] == pytest.approx(divider_x, abs=1)
    images = []
    for mode in ("Difference", "Disparity"):
        page.get_by_role("button", name=mode).click()
        images.append(read_canvas(page).mean(2))
    assert 0 < images[0].mean() < 80
    assert np.corrcoef(images[1].ravel(), field.disparity(0.9, 3).ravel())[0, 1] > 0.95


def test_a_wipe_of_equal_translucent_sides_shows_no_difference(page, start_viewer, tmp_path):
    path = VECTOR_DIRECTORY / "layered-row.lfnf"  # RGBA of 10 bits
    address = start_viewer(path, "--reference", path)
    for lens in ("", "&aperture=2&focus=0.7"):
        screenshots = []
        for wipe in (0, 1):
            open_page(page, f"{address}#mode=wipe&wipe={wipe}{lens}")
            screenshot = page.locator("#frame").screenshot()
            screenshots.append(np.asarray(Image.open(io.BytesIO(screenshot)))[:, 4:-4])
        assert screenshots[0].std() > 10
        np.testing.assert_array_equal(*screenshots)


def test_save_waits_for_the_image_that_was_requested(page, address, field):
    open_page(page, address)
    held_routes = []
    page.route("**/colour?*aperture=2&shrink=1&views=128", lambda route: held_routes.append(route))
    page.goto(f"{address}#aperture=2&focus=1")
    expect(page.locator("#aperture-value")).to_have_text("2.0 views")
    with page.expect_download() as download:
        page.click("#save")
        expect(page.locator("#save")).to_have_text("Saving…")
        page.goto(f"{address}#col=0")
        np.testing.assert_allclose(read_canvas(page), field[2, 0], atol=1)
        [route] = held_routes
        route.continue_()
    saved = np.asarray(Image.open(download.value.path()))[..., :3]
    np.testing.assert_allclose(saved, field.refocus(1, 2, centre=(2, 2)), atol=1)
    expect(page.locator("#save")).to_have_text("Save")


@pytest.mark.parametrize("name", ["layered-row", "layered-column", "single-view"])
def test_packed_sample_formats_show_read_and_save_over_a_redirect(page, start_viewer, name):
    data = (VECTOR_DIRECTORY / f"{name}.lfnf").read_bytes()
    field = lfnf.open(data)
    view = field[field.shape[0] // 2, field.shape[1] // 2]
    with serve_bytes(data) as remote, serve_bytes(b"") as redirector:
        redirector.redirect = remote.url
        open_page(page, start_viewer(redirector.url))
        expect(page.locator("#status")).to_contain_text("100%")
    page.mouse.move(*get_screen_point(page, field.shape, 7, 9))
    expect(page.locator("#cursor-position")).to_have_text("y 7, x 9")
    wait_for_final_frame(page)
    np.testing.assert_allclose(read_samples(page), view[7, 9], atol=1)
    np.testing.assert_allclose(save_image(page), convert_to_rgba(view, field.bit_depth), atol=1)


def test_a_quilt_is_shown_at_the_aspect_ratio_in_its_name(page, start_viewer, tmp_path):
    tile = np.random.default_rng(0).integers(256, size=(16, 32, 3), dtype=np.uint8)
    Image.fromarray(np.tile(tile, (8, 4, 1))).save(path := tmp_path / "a_qs4x8a1.6.png")
    open_page(page, start_viewer(path))
    box = page.locator("#frame").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(1.6, abs=0.01)


def test_name_and_metadata_stay_text_and_an_invalid_state_is_ignored(page, address):
    open_page(page, f"{address}#row=NaN&zoom=-4&mode=nonsense")
    assert read_state(page) == {}
    expect(page.locator("#name")).to_have_text("a&lt;b.lfnf")
    expect(page.locator("#meta dd")).to_have_text(MARKUP)
