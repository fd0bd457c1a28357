"""The pointer and the keyboard: each action has its effect, and no other."""

import numpy as np
import pytest

import lfnf
from lfnf.sources.demo import DemoScene
from tests import synthetic
from tests.viewer.pages import (
    drag_mouse,
    expect,
    get_centre,
    get_screen_point,
    open_page,
    read_canvas,
    read_state,
    touch_screen,
    wait_until,
)

SHAPE = 5, 5, 48, 64, 3
PHONE = {"width": 360, "height": 600}
WAIT_FOR_SCROLL_END = """async () => {
  for (let y; y !== scrollY; await new Promise((resolve) => setTimeout(resolve, 300))) y = scrollY;
}"""


def write_file(directory, camera_signs=(1, 1)):
    file = synthetic.create_layered_file(np.random.default_rng(4), SHAPE, 0.05)
    positions = (np.indices(SHAPE[:2]) - 2) * np.reshape(camera_signs, (2, 1, 1))
    file.tensors[file.rig.positions] = synthetic.create_small_tensor(positions)
    (path := directory / "scene.lfnf").write_bytes(file.data)
    return path


@pytest.fixture(scope="module")
def address(start_viewer, tmp_path_factory):
    return start_viewer(write_file(tmp_path_factory.mktemp("gestures")))


def test_drag_keys_and_map_follow_the_cameras_of_a_file(page, start_viewer, tmp_path):
    open_page(page, start_viewer(write_file(tmp_path, camera_signs=(1, -1))))
    drag_mouse(page, (400, 300), (80, 80))  # the camera goes up and left, to a higher col
    state = read_state(page)
    assert state["row"] < 2 < state["col"]
    page.locator("#map").click(position={"x": 2, "y": 2})
    assert read_state(page) == {"row": 0, "col": 4}
    page.keyboard.press("ArrowRight")
    assert read_state(page) == {"row": 0, "col": 3}


def test_near_objects_of_a_reversed_source_follow_a_drag_and_come_into_focus(
    page, start_viewer, scene, tmp_path
):
    np.save(tmp_path / "reversed.npy", scene[:, ::-1])
    open_page(page, start_viewer(tmp_path / "reversed.npy"))

    def locate_ring():
        red, green, blue = read_canvas(page).astype(int).transpose(2, 0, 1)
        return np.argwhere((red > 170) & (green > 130) & (blue < 70)).mean(0)

    start = locate_ring()
    page.mouse.click(*get_screen_point(page, scene.shape, 58, 24))  # the nearer sphere
    wait_until(page, lambda: "aperture" in read_state(page))
    assert read_state(page)["focus"] > 0.5
    page.locator("#aperture").press("Home")
    drag_mouse(page, (300, 200), (300, 300))
    assert (locate_ring() - start > 1).all()


def test_wheel_zoom_keeps_an_off_centre_detail_under_the_cursor(page, address):
    page.set_viewport_size({"width": 1800, "height": 600})
    open_page(page, address)
    centre = get_screen_point(page, SHAPE, 5, 60)
    point, pixel_size = centre.round(), get_screen_point(page, SHAPE, 6, 61) - centre
    x, y = np.array([60, 5]) + (point - centre) / pixel_size  # a wheel event is at whole pixels
    page.mouse.move(*point)
    for delta in (-100, -200, -300, 150):
        page.mouse.wheel(0, delta)
        assert read_state(page)["zoom"] > 1
        np.testing.assert_allclose(get_screen_point(page, SHAPE, y, x), point, atol=0.2)


def test_the_image_follows_a_pan_and_a_pinch(page, address):
    open_page(page, f"{address}#zoom=3")
    start = get_screen_point(page, SHAPE, 24, 32)
    fingers = start + np.array([[-50, 0], [50, 0]])
    touch_screen(page, *(fingers + np.array([15, 10]) * step for step in range(5)))
    assert read_state(page)["zoom"] == 3
    np.testing.assert_allclose(get_screen_point(page, SHAPE, 24, 32) - start, [60, 40], atol=1)
    drag_mouse(page, start, (-60, -40), button="right")
    np.testing.assert_allclose(get_screen_point(page, SHAPE, 24, 32), start, atol=1)
    touch_screen(page, *(start + (fingers - start) * factor for factor in (1, 1.1, 1.2, 1.3)))
    assert read_state(page).keys() <= {"zoom", "y", "x"}
    assert read_state(page)["zoom"] == pytest.approx(3.9, abs=0.05)
    np.testing.assert_allclose(get_screen_point(page, SHAPE, 24, 32), start, atol=1)


def test_the_map_and_the_arrow_keys_select_captured_views(page, address):
    open_page(page, f"{address}#row=1.4&col=2.4")
    for key, expected in {"ArrowRight": (1, 3), "ArrowUp": (0, 3), "ArrowDown": (1, 3)}.items():
        page.keyboard.press(key)
        assert read_state(page) == dict(zip(("row", "col"), expected, strict=True))
    pitch = (page.locator("#map").bounding_box()["height"] - 16) / 4
    page.mouse.click(*get_centre(page, "#map") + np.array([-pitch + 3, pitch - 2]))
    assert read_state(page) == {"row": 3, "col": 1}
    drag_mouse(page, get_centre(page, "#map"), (1.5 * pitch, 0))
    assert read_state(page)["col"] == pytest.approx(3.5, abs=0.1)
    page.keyboard.down("ArrowLeft")
    page.keyboard.down("ArrowLeft")  # which repeats, and so glides to the edge
    expect(page.locator("#view-position")).to_have_text("row 2.00, col 0.00")
    page.keyboard.up("ArrowLeft")


def test_a_tap_reads_or_focuses_and_tolerates_a_wobble(page, address):
    open_page(page, address)
    point = get_screen_point(page, SHAPE, 20, 30)
    wobble = [[point + offset] for offset in ([0, 0], [5, 0], [0, 5], [-4, 0], [0, 0])]
    touch_screen(page, *wobble)
    expect(page.locator("#cursor-position")).to_have_text("y 20, x 30")
    np.testing.assert_allclose(get_centre(page, "#cursor"), point, atol=1)
    assert read_state(page) == {}
    page.tap("#tap-to-focus")
    touch_screen(page, *wobble)
    wait_until(page, lambda: read_state(page))
    assert read_state(page).keys() == {"focus", "aperture"}
    page.locator("#aperture").press("Home")
    drag_mouse(page, point, (5, 0))
    wait_until(page, lambda: "aperture" in read_state(page))
    assert read_state(page).keys() == {"focus", "aperture"}
    touch_screen(page, [point], [point + 30], [point + 60])
    assert read_state(page)["row"] < 2


def test_scrolling_from_a_control_changes_nothing_but_dragging_it_does(page, address):
    page.set_viewport_size(PHONE)
    open_page(page, address)
    for selector, key in {"#map": "col", "#focus": "focus", "#aperture": "aperture"}.items():
        state = read_state(page)
        page.locator(selector).evaluate("element => element.scrollIntoView({ block: 'end' })")
        scroll_y, start = page.evaluate("scrollY"), get_centre(page, selector) + np.array([30, 0])
        touch_screen(page, *([start + np.array([1, -12]) * step] for step in range(6)))
        assert read_state(page) == state
        assert page.evaluate("scrollY") > scroll_y
        page.evaluate(WAIT_FOR_SCROLL_END)
        start = get_centre(page, selector)
        touch_screen(page, *([start + np.array([12, 0]) * step] for step in range(6)))
        assert read_state(page)[key] != state.get(key)
    state = read_state(page)
    touch_screen(page, [get_centre(page, "#aperture") - np.array([100, 0])])
    assert 0 < read_state(page)["aperture"] < state["aperture"]


def test_shortcuts_work_after_a_slider_or_a_button(page, address):
    open_page(page, address)
    page.click("#aperture")
    page.keyboard.press("+")
    assert read_state(page)["zoom"] == 1.25
    with page.expect_download():
        page.keyboard.press("Shift+S")
    page.click("#fit")
    page.keyboard.press("+")
    page.keyboard.press("Space")
    first_state, second_state = read_state(page), read_state(page)
    assert (first_state["sweep"], first_state["zoom"]) == (1, 1.25)
    assert first_state != second_state
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Tab")  # back on Fit, by keyboard, so that Space presses it
    page.keyboard.press("Space")
    assert "zoom" not in read_state(page)


def test_touch_targets_are_44_pixels_and_the_stage_has_a_focus_ring(page, address):
    page.set_viewport_size(PHONE)
    open_page(page, address)
    boxes = [
        e.bounding_box() for e in page.locator("button, input, #map").filter(visible=True).all()
    ]
    assert len(boxes) == 9
    assert min(min(box["width"], box["height"]) for box in boxes) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.locator("#save").press("Tab")
    expect(page.locator("#viewport")).to_have_css("outline-style", "solid")


def test_a_highlight_focuses_on_its_object_and_a_gap_on_the_background(
    page, start_viewer, tmp_path
):
    source = DemoScene((1, 7), (192, 192)).create_source()
    lfnf.write(source, tmp_path / "row.npy")
    address = start_viewer(tmp_path / "row.npy")
    for pixel, disparity in {(130, 57): 1.1, (110, 126): 0.55, (50, 145): -1.5}.items():
        open_page(page, f"{address}#")
        page.mouse.click(*get_screen_point(page, source.shape, *pixel))
        wait_until(page, lambda: "aperture" in read_state(page))
        assert read_state(page)["focus"] == pytest.approx(disparity, abs=0.4)
