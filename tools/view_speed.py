"""Time lfnf-view, or an exported page, in Chromium: its first frame, a drag and a refocus.

examples:
  python -m tools.view_speed scene.lfnf
  python -m tools.view_speed scene.html --headed
  python -m tools.view_speed demo.lfnf --screenshots results/
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import sync_playwright

from lfnf.cli.parser import CommandParser

VIEWPORT_SIZES = {"desktop": (1180, 760), "phone": (390, 844)}
DRAG_SECONDS = 6
# Records the time and width of each frame that the page draws.
RECORD_SCRIPT = """
window.drawnFrames = [];
const putImageData = CanvasRenderingContext2D.prototype.putImageData;
CanvasRenderingContext2D.prototype.putImageData = function (image, ...rest) {
  if (this.canvas.id === "frame") drawnFrames.push([Date.now(), image.width]);
  putImageData.call(this, image, ...rest);
};
"""
# Drags from within the page, so that the driver's latency does not limit the frame rate.
DRAG_SCRIPT = """async (seconds) => {
  drawnFrames.length = 0;
  for (const start = Date.now(); Date.now() < start + 1000 * seconds; ) {
    const angle = await new Promise(requestAnimationFrame) / 400;
    const position = { clientX: 400 + 120 * Math.cos(angle), clientY: 350 + 120 * Math.sin(angle) };
    const move = new PointerEvent("pointermove", { ...position, pointerId: 1, buttons: 1 });
    document.getElementById("viewport").dispatchEvent(move);
  }
  return [...drawnFrames];
}"""
PAINT_SCRIPT = """
performance.timeOrigin + performance.getEntriesByName("first-contentful-paint")[0].startTime
"""
REFOCUS_SCRIPT = """() => {
  drawnFrames.length = 0;
  const slider = document.getElementById("aperture");
  slider.value = 0.7 * slider.max;
  slider.oninput();
  return Date.now();
}"""


def _wait_for_final_frame(page: Any) -> list[list[int]]:
    page.wait_for_selector("#frame[data-final=true]", timeout=600_000)
    page.wait_for_timeout(600)
    return page.evaluate("drawnFrames")


def _get_cpu_seconds() -> Counter[str]:
    """Return the CPU time so far of the "server" and of the "browser"."""
    seconds: Counter[str] = Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            role = "server" if "lfnf.cli.view" in process.cmdline() else "browser"
            seconds[role] += sum(process.cpu_times()[:2])
    return seconds


@contextmanager
def _get_address(file: str) -> Iterator[str]:
    """Yield the URL of an exported page, or of a viewer that runs on `file` meanwhile."""
    if file.endswith(".html"):
        yield Path(file).absolute().as_uri()
        return
    command = [sys.executable, "-m", "lfnf.cli.view", file, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            yield viewer.stdout.readline().strip()  # the address includes the secret
        finally:
            viewer.terminate()


def measure_viewer(page: Any, file: str, screenshot_directory: Path | None) -> str:
    """Show `file` in `page`, drive it, and return one line of timings."""
    start_ms = 1000 * time.time()
    with _get_address(file) as address:
        page.goto(address)
        first_frame_ms = _wait_for_final_frame(page)[0][0] - start_ms
        first_paint_ms = page.evaluate(PAINT_SCRIPT) - start_ms
        for name, (width, height) in (
            reversed(VIEWPORT_SIZES.items()) if screenshot_directory else ()
        ):
            page.set_viewport_size({"width": width, "height": height})
            page.screenshot(path=screenshot_directory / f"viewer-{name}.png")
        page.mouse.move(520, 350)
        page.mouse.down()
        start_cpu_seconds = _get_cpu_seconds()
        frames = page.evaluate(DRAG_SCRIPT, DRAG_SECONDS)
        cpu_seconds = _get_cpu_seconds() - start_cpu_seconds
        page.mouse.up()
        _wait_for_final_frame(page)
        request_ms = page.evaluate(REFOCUS_SCRIPT)
        preview_ms, *_, final_ms = (
            draw_ms - request_ms for draw_ms, _ in _wait_for_final_frame(page)
        )
    width_counts = Counter(width for _, width in frames)
    widths = ", ".join(f"{count} at {width}" for width, count in width_counts.most_common())
    cpu_costs = ", ".join(f"{role} {1000 * s / len(frames):.1f}" for role, s in cpu_seconds.items())
    return (
        f"first paint {first_paint_ms:.0f} ms, first frame {first_frame_ms:.0f} ms; "
        f"drag {len(frames) / DRAG_SECONDS:.1f} frames a second ({widths} wide; "
        f"CPU ms a frame: {cpu_costs}); refocus preview {preview_ms} ms, final {final_ms} ms"
    )


def run_benchmark(args: argparse.Namespace) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), headless=not args.headed
        )
        for file in args.files:
            page = browser.new_page(
                viewport=dict(zip(("width", "height"), VIEWPORT_SIZES["desktop"], strict=True))
            )
            page.add_init_script(RECORD_SCRIPT)
            print(f"{Path(file).name}: {measure_viewer(page, file, args.screenshots)}", flush=True)
            page.close()


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser("tools.view_speed", *__doc__.split("examples:"))
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument(
        "--screenshots", type=Path, metavar="DIRECTORY", help="save screenshots at two widths"
    )
    parser.add_argument(
        "--headed", action="store_true", help="show the browser, so it uses the GPU"
    )
    return parser.run_command(run_benchmark, argv)


if __name__ == "__main__":
    sys.exit(main())
