"""The exported page: its pixels, its size, its refusals and where it runs."""

import base64
import html
import io
import json
from functools import partial

import numpy as np
import pytest
from PIL import Image

import lfnf
from lfnf.cli import unpack
from lfnf.conformance.cases import VECTOR_DIRECTORY, read_manifest, read_vector
from lfnf.metrics.scores import get_epi_means
from lfnf.program import ops
from lfnf.program.graph import Program
from lfnf.viewer.bundle import bundle_modules
from lfnf.viewer.export import export_page
from tests import synthetic
from tests.viewer.pages import (
    MARKUP,
    convert_to_rgba,
    drag_mouse,
    expect,
    get_screen_point,
    open_page,
    read_canvas,
    read_state,
    save_image,
    touch_screen,
    wait_until,
)
from tools.vectors.drafts import EditableFile

MANIFEST = read_manifest()
REFUSAL_CAUSES = {  # of the valid vectors that are too large for a shader
    "level-1-spans": "16 textures",
    "level-2-spans": "64 textures",
    "level-2-width": "4,104 elements",
    "level-2-rows": "16,384 samples along an edge",
}
VALID_VECTORS = [
    name
    for name, entry in MANIFEST.items()
    if "whole" in entry.get("requests", ()) and name not in REFUSAL_CAUSES
]
LOAD_SCRIPT = """([description, streams]) => {
  const [info, manifest] = JSON.parse(description);
  const tensors = readTensors(manifest.tensors, Uint8Array.fromBase64(streams));
  window.lfnf = createRenderer(info, manifest, tensors);
}"""
RENDER_SCRIPT = """async ([output, requests]) => {
  const frames = await Promise.all(requests.map((request) => lfnf.renderFrame(output, request)));
  const data = frames.map(({ samples }) => new Uint8Array(samples.buffer).toBase64());
  return [{ ...frames[0], samples: null }, data];
}"""
LOSE_CONTEXT_SCRIPT = """() => {
  const { prototype } = WebGL2RenderingContext;
  const { drawArrays } = prototype;
  prototype.drawArrays = function () {
    prototype.drawArrays = drawArrays;
    this.getExtension("WEBGL_lose_context").loseContext();
  };
}"""


def export_file(path, directory, *flags):
    """Return the URL of the page that the command writes, which must keep to its size."""
    output = directory / "scene.html"
    assert unpack.main([str(path), "-o", str(output), "--force", *flags]) == 0
    assert output.stat().st_size <= 3 * lfnf.open(path, partial=True).file_size + 60_000
    return output.as_uri()


def write_file(directory, data):
    (path := directory / "scene.lfnf").write_bytes(data)
    return path


def render_frames(page, output, requests):
    layout, data = page.evaluate(RENDER_SCRIPT, [output, requests])
    dtype = "f4" if not layout["bitDepth"] else "u2" if layout["bitDepth"] > 8 else "u1"
    samples = np.frombuffer(b"".join(map(base64.b64decode, data)), dtype)
    frames = samples.reshape(len(requests), layout["height"], layout["width"], -1)
    return frames[..., : layout["channelCount"]]


def render_frame(page, output="colour", **parameters):
    return render_frames(page, output, [parameters])[0]


def assert_within_tolerances(actual, expected, bit_depth):
    """The specification's bounds on any one sample, and on the RMS of each channel."""
    assert actual.shape == expected.shape
    errors, peak = (actual - expected.astype(float)).reshape(-1, actual.shape[-1]), 2**bit_depth - 1
    assert np.abs(errors).max() <= max(1, peak / 512)
    assert np.sqrt(np.square(errors).mean(0)).max() <= max(0.5, peak / 2048)


@pytest.fixture(scope="module")
def renderer_page(browser):
    """The page's renderer without its controls, as loading a page for each file costs more."""
    with browser.new_page() as page:
        for name in ("renderer", "tensors"):
            script = bundle_modules(path := f"standalone/{name}.js")
            page.evaluate(f"() => {{ {script}; Object.assign(window, modules['{path}']); }}")
        yield page


def load_scene(page, field):
    scene = field.export_shaders()
    info = {"shape": field.shape, "bitDepth": field.bit_depth, "axisDirections": [1, 1]}
    streams = base64.b64encode(b"".join(scene.streams)).decode()
    page.evaluate(LOAD_SCRIPT, [json.dumps([info, scene.manifest]), streams])


@pytest.mark.parametrize("name", VALID_VECTORS)
def test_vectors_meet_the_tolerances(renderer_page, name):
    path, entry = VECTOR_DIRECTORY / f"{name}.lfnf", MANIFEST[name]
    expected, bit_depth = np.load(path.with_suffix(".npz")), entry["bit_depth"]
    load_scene(renderer_page, field := lfnf.open(read_vector(name, entry)))
    views = [{"row": row, "col": col} for row, col in np.ndindex(field.shape[:2])]
    actual = render_frames(renderer_page, "colour", views).reshape(field.shape)
    assert_within_tolerances(actual, expected["whole"], bit_depth)
    if not np.array_equal(actual, expected["whole"]):
        fields = (
            lfnf.read(a, bit_depth=bit_depth, check=False) for a in (expected["whole"], actual)
        )
        scores = lfnf.score(*fields, metrics="gmsd")
        assert max(get_epi_means(scores, "gmsd"), default=0) <= 0.003
    if "between" in entry["requests"]:
        row, col = entry["requests"]["between"]["view"]
        actual = render_frame(renderer_page, row=row, col=col)
        assert_within_tolerances(actual, expected["between"], bit_depth)


@pytest.mark.parametrize(("name", "cause"), REFUSAL_CAUSES.items())
def test_vectors_beyond_a_limit_are_refused_by_their_cause(name, cause):
    with pytest.raises(lfnf.errors.LimitError, match=cause):
        lfnf.open(read_vector(name, MANIFEST[name])).export_shaders()


def test_the_page_of_a_small_network_with_long_embeddings_keeps_to_its_size():
    field = lfnf.open(VECTOR_DIRECTORY / "fura.lfnf")
    assert len(export_page(field, "fura.lfnf")) <= 3 * field.file_size + 60_000


@pytest.mark.parametrize("name", ["demo", "car", "origami", "tarot"])
def test_released_files_meet_the_tolerances(page, benchmark_directory, name, tmp_path):
    if not (path := benchmark_directory.parent / "released" / "1.0.0" / f"{name}.lfnf").exists():
        pytest.skip("the released files are missing")
    field = lfnf.open(path)
    row, col = (0.25 * (size - 1) + 0.125 * (size > 1) for size in field.shape[:2])
    page.goto(f"{export_file(path, tmp_path)}#row={row}&col={col}")
    assert_within_tolerances(read_canvas(page), field.view(row, col), 8)


def test_refocus_disparity_and_previews_match_the_decoder(page, packed_scene, tmp_path):
    field = lfnf.open(packed_scene.path)
    open_page(page, export_file(packed_scene.path, tmp_path))
    position = {"row": 1.25, "col": 2.5}
    for views in (128, 7):
        actual = render_frame(page, **position, focus=-2.5, aperture=2.2, views=views)
        expected = field.refocus(-2.5, 2.2, centre=(1.25, 2.5), views=views)
        assert_within_tolerances(actual, expected, 8)
    disparity = render_frame(page, "disparity", **position)[..., 0]
    np.testing.assert_allclose(disparity, field.disparity(**position), atol=1e-3)
    for shrink in (2, 4):
        means = field.view(**position).reshape(72 // shrink, shrink, -1, shrink, 3).mean((1, 3))
        page_error, decoder_error = (
            np.abs(render(**position, shrink=shrink) - means).mean()
            for render in (partial(render_frame, page), field.view)
        )
        assert page_error < 1.2 * decoder_error


def test_wide_samples_and_weights_beyond_the_literals_are_exact(renderer_page):
    rng, shape = np.random.default_rng(5), (2, 2, 9, 12, 3)
    tensors = [
        synthetic.create_plane_tensor(rng.integers(-9, 9, (3, 9, 12)), 2, 0.05),
        *(
            synthetic.create_small_tensor(0.2 * rng.standard_normal(size))
            for size in [(3, 7, 2, 2), (301, 7), 301, (3, 301), 3, 301, 301]
        ),
    ]
    operations = (
        ops.Sample(0, 1, None, (0, 0), (0, 0), 1, ()),
        ops.Dense(0, 2, 3),
        ops.Activate(1, ops.Function.SIN),
        ops.LayerNorm(2, 6, 7, 1e-3),
        ops.Add(3, 1),
        ops.Dense(4, 4, 5),
        ops.Activate(5, ops.Function.SIGMOID),
    )
    file = synthetic.SyntheticFile(shape, Program(operations, 6, None), tensors, bit_depth=16)
    load_scene(renderer_page, lfnf.open(file.data))
    expected = 65535 * file.compute_expected(synthetic.get_view_rays(shape, 0.5, 0.25))
    actual = render_frame(renderer_page, row=0.5, col=0.25).reshape(-1, 3)
    np.testing.assert_allclose(actual, expected, atol=1)


def test_the_arrays_of_a_shader_do_not_grow_with_its_depth():
    def count_arrays(depth):
        layers = (ops.Activate(index, ops.Function.SIN) for index in range(depth))
        program = Program((ops.Table(0), *layers, ops.Slice(depth, 0, 1)), depth + 1, None)
        tensors = [synthetic.create_small_tensor(np.ones((128, 1, 1)))]
        field = lfnf.open(synthetic.SyntheticFile((1, 1, 4, 4, 1), program, tensors).data)
        source = field.export_shaders().manifest["shaders"]["colour"]["source"]
        return source.count("vec4 array")

    assert count_arrays(2) == count_arrays(20) == 2


def test_a_prefix_exports_what_has_arrived(page, tmp_path):
    prefix_bytes = MANIFEST["table-passes"]["requests"]["prefix"]["bytes"]
    data = (VECTOR_DIRECTORY / "table-passes.lfnf").read_bytes()[:prefix_bytes]
    open_page(page, export_file(write_file(tmp_path, data), tmp_path, "--partial"))
    expected = lfnf.open(data, partial=True)[0, 1]
    assert_within_tolerances(render_frame(page, row=0, col=1), expected, 8)


def test_the_controls_work_offline_on_a_phone_and_metadata_stays_text(page, tiny_file, tmp_path):
    data = bytes(
        EditableFile.from_bytes(tiny_file.data).replace_header(meta=json.dumps({MARKUP: MARKUP}))
    )
    (path := tmp_path / "<b>&amp;.lfnf").write_bytes(data)
    field, address, requests = lfnf.open(data), export_file(path, tmp_path), []
    page.context.set_offline(True)
    page.set_viewport_size({"width": 360, "height": 740})
    page.on("request", lambda request: requests.append(request.url))
    open_page(page, address)
    assert page.title() == page.inner_text("#name") == path.name
    expect(page.locator("#meta > *")).to_have_text([MARKUP, MARKUP])
    point = get_screen_point(page, field.shape, 10, 12)
    touch_screen(page, [point], [point + 20], [point + 40])
    touch_screen(page, [point])
    wait_until(page, lambda: "aperture" in read_state(page))
    state = read_state(page)
    assert state["row"] < 1 and state["col"] < 2
    centre = state["row"], state["col"]
    expected = field.refocus(state.get("focus", 0), state["aperture"], centre=centre)
    np.testing.assert_allclose(save_image(page), convert_to_rgba(expected, 8), atol=1)
    page.tap("text=Disparity")
    expect(page.locator("#samples")).to_have_text(
        f"{field.disparity(*centre)[10, 12]:.2f} px per view"
    )
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [address]


def test_the_page_works_in_iframes_and_after_losing_its_context(page, tiny_file, tmp_path):
    export_file(write_file(tmp_path, tiny_file.data), tmp_path)
    source = html.escape((tmp_path / "scene.html").read_text("utf-8"))
    (tmp_path / "parent.html").write_text(
        '<meta charset="utf-8">'
        '<iframe src="scene.html" sandbox="allow-scripts" width="400" height="500"></iframe>'
        f'<iframe srcdoc="{source}" width="400" height="500"></iframe>',
        "utf-8",
    )
    page.goto((tmp_path / "parent.html").as_uri())
    field = lfnf.open(tiny_file.data)
    assert len(page.frames) == 3
    for frame in page.frames[1:]:
        np.testing.assert_allclose(read_canvas(frame), field[1, 2], atol=1)
        frame.evaluate(LOSE_CONTEXT_SCRIPT)
        drag_mouse(page, get_screen_point(frame, field.shape, 10, 2), (300, 0))
        assert read_state(frame) == {"col": 0}
        np.testing.assert_allclose(read_canvas(frame), field[1, 0], atol=1)
        expect(frame.locator("#message")).to_be_hidden()


def test_a_browser_without_webgl2_shows_the_middle_view_and_a_message(
    browser, packed_scene, tmp_path
):
    with browser.new_page() as page:
        page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
        page.goto(export_file(packed_scene.path, tmp_path))
        expect(page.locator("#message")).to_contain_text("needs WebGL2")
        expect(page.locator("#poster")).to_be_visible()
        expect(page.locator("#save")).to_be_hidden()
        data = base64.b64decode(page.get_attribute("#poster", "src").partition(",")[2])
    poster = np.asarray(Image.open(io.BytesIO(data)), int)
    assert np.abs(poster - lfnf.open(packed_scene.path)[2, 2]).mean() < 8


def create_wide_network():
    tensors = [synthetic.create_small_tensor(np.eye(*shape)) for shape in [(600, 600), (1, 600)]]
    operations = ops.Embed(3, 600, 0.5, 0.1, 0), ops.Dense(0, 0, None), ops.Dense(1, 1, None)
    return synthetic.SyntheticFile((1, 1, 4, 4, 1), Program(operations, 2, None), tensors)


def create_long_program():
    operations = [ops.Table(0), *(ops.Add(i, i) for i in range(600)), ops.Slice(600, 0, 1)]
    tensors = [synthetic.create_small_tensor(np.zeros((32, 1, 1)))]
    return synthetic.SyntheticFile((1, 1, 4, 4, 1), Program(tuple(operations), 601, None), tensors)


@pytest.mark.parametrize(
    ("create_file", "flags", "cause"),
    [
        (create_wide_network, [], "362,400 multiply-adds"),
        (create_long_program, [], "statements"),
        (create_wide_network, ["--view", "0,0"], "takes no flag"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(create_file, flags, cause, tmp_path, capsys):
    path = write_file(tmp_path, create_file().data)
    assert unpack.main([str(path), "-o", str(tmp_path / "scene.html"), *flags]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert list(tmp_path.iterdir()) == [path]
