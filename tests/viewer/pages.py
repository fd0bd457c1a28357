"""Reading and operating the viewer's page, as a user would."""

import base64
from urllib.parse import parse_qsl

import numpy as np
import pytest
from PIL import Image

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
URL_SAVE_MS = 350  # longer than the page's interval between changes of its URL
MARKUP = "</script></title><img src=x onerror=alert(1)>"


def wait_for_final_frame(page):
    expect(page.locator("#frame")).to_have_attribute("data-final", "true")


def open_page(page, address):
    page.goto(address)
    wait_for_final_frame(page)


def read_canvas(page, canvas="frame"):
    """Return the RGB of a canvas, once the image is final."""
    wait_for_final_frame(page)
    script = """c => [c.width, new Uint8Array(
        c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer).toBase64()]"""
    width, data = page.locator(f"#{canvas}").evaluate(script)
    return np.frombuffer(base64.b64decode(data), np.uint8).reshape(-1, width, 4)[..., :3]


def read_state(page):
    """Return the state in the URL, after any pending change of that."""
    script = "ms => new Promise((resolve) => setTimeout(() => resolve(location.hash), ms))"
    entries = parse_qsl(page.evaluate(script, URL_SAVE_MS)[1:])
    return {name: value if name == "mode" else float(value) for name, value in entries}


def wait_until(page, predicate):
    for _ in range(150):
        if predicate():
            return
        page.wait_for_timeout(100)
    raise TimeoutError("the page did not reach the expected state")


def get_screen_point(page, shape, y, x):
    """Return the (x, y) on screen of a pixel's centre, in a light field of `shape`."""
    box, (height, width) = page.locator("#image").bounding_box(), shape[2:4]
    return np.array([box["x"], box["y"]]) + np.array([x + 0.5, y + 0.5]) * [
        box["width"] / width,
        box["height"] / height,
    ]


def get_centre(page, selector):
    box = page.locator(selector).bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def drag_mouse(page, start, offset, button="left"):
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*np.add(start, offset).tolist(), steps=4)
    page.mouse.up(button=button)


def touch_screen(page, *steps):
    """Press, move and lift fingers. Each step has an (x, y) for each finger."""
    session = page.context.new_cdp_session(page)
    for phase, points in zip(
        ["Start", *["Move"] * (len(steps) - 1), "End"], [*steps, []], strict=True
    ):
        touches = [{"x": float(x), "y": float(y), "id": i} for i, (x, y) in enumerate(points)]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{phase}", "touchPoints": touches})


def save_image(page):
    """Return the RGBA that Save writes."""
    with page.expect_download() as download:
        page.click("#save")
    return np.asarray(Image.open(download.value.path()))


def convert_to_rgba(samples, bit_depth):
    """Return the 8-bit RGBA of (height, width, channels) `samples`."""
    scaled = np.floor(samples * 255.0 / (2**bit_depth - 1) + 0.5)
    channel_count = samples.shape[2]
    alpha = np.full(samples.shape[:2], 255) if channel_count % 2 else scaled[..., -1]
    return np.dstack([scaled[..., [0, 1, 2] if channel_count > 2 else [0, 0, 0]], alpha])
