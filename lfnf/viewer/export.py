"""A .lfnf file and the viewer's page as one HTML file, which renders with WebGL2."""

import base64
import hashlib
import html
import json
import math
import re
import zlib
from collections.abc import Iterable

import imagecodecs
import numpy as np

from lfnf.common.array_types import Array
from lfnf.common.indexing import has_alpha
from lfnf.decoder.light_field import LightField
from lfnf.viewer.bundle import bundle_modules, read_page_file
from lfnf.viewer.scenes import PackedScene, describe_scene

# The poster, which is the middle view, takes what the rest leaves of this many bytes.
MAX_SIZE_FACTOR = 3  # times the .lfnf file
MAX_EXTRA_BYTES = 60_000
MAX_POSTER_EDGE = 1024  # pixels
POSTER_QUALITIES = (80, 60, 40)  # of WebP, which are tried before the size is halved
_MODULE_TAGS = re.compile(r'<link rel="stylesheet".*\n<script type="module".*\n')


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _compress_streams(streams: Iterable[bytes]) -> str:
    """Return one zlib stream in Base64. Each of `streams` gets its own Huffman codes."""
    compressor = zlib.compressobj(zlib.Z_BEST_COMPRESSION)
    blocks = [compressor.compress(data) + compressor.flush(zlib.Z_BLOCK) for data in streams]
    return _encode_base64(b"".join([*blocks, compressor.flush()]))


def _hash_script(script: str) -> str:
    return f"'sha256-{_encode_base64(hashlib.sha256(script.encode()).digest())}'"


def _convert_to_display(view: Array) -> Array:
    """Return 8-bit RGB or RGBA for a float view."""
    channel_count = view.shape[2]
    channels = [0, 1, 2] if channel_count > 2 else [0, 0, 0]
    if has_alpha(channel_count):
        channels.append(channel_count - 1)
    return np.ascontiguousarray(255 * view[..., channels] + 0.5, np.uint8)


def _encode_poster(field: LightField, max_characters: int) -> str:
    """Return the middle view as Base64 WebP, at the best size and quality that fit."""
    rows, cols, *size, _ = field.shape
    shrink = math.ceil(max(size) / MAX_POSTER_EDGE)
    while True:
        view = field.view(rows // 2, cols // 2, shrink=shrink, dtype=np.float32)
        for quality in POSTER_QUALITIES:
            data = imagecodecs.webp_encode(_convert_to_display(view), quality, lossless=False)
            poster = _encode_base64(bytes(data))
            if len(poster) <= max_characters:
                return poster
        if shrink >= max(size):
            return poster
        shrink *= 2


def export_page(field: LightField, display_name: str) -> bytes:
    """Return the web page of `field`. Raises `LimitError` if it is too large for a shader."""
    scene = field.export_shaders()
    info = describe_scene(PackedScene(field), display_name) | {"isTapToFocus": True}
    # `loader.js` and `main.js` read these three parts. Neither the script nor JSON contains NUL.
    script, loader = bundle_modules("standalone/main.js"), bundle_modules("standalone/loader.js")
    description = json.dumps({"info": info, "manifest": scene.manifest}, separators=(",", ":"))
    archive = _compress_streams([f"{script}\0{description}\0".encode(), *scene.streams])
    policy = (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
        f"script-src {_hash_script(loader)} {_hash_script(script)}"
    )
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<style>\n{read_page_file('viewer.css')}</style>\n"
    )
    tail = (
        f'<script id="archive" type="application/octet-stream">{archive}</script>\n'
        f'<script type="module">{loader}</script>\n'
    )
    document = _MODULE_TAGS.sub(lambda _: head, read_page_file("index.html"))
    document = document.replace("</body>", f"{tail}</body>")
    title = html.escape(display_name).encode(errors="replace").decode()
    document = document.replace(">lfnf</", f">{title}</")  # in <title> and <h1>

    def insert_poster(poster: str) -> bytes:
        tag = f'<img id="poster" alt="The middle view" src="data:image/webp;base64,{poster}">'
        return document.replace("<!-- poster -->", tag).encode()

    max_bytes = MAX_SIZE_FACTOR * field.file_size + MAX_EXTRA_BYTES
    return insert_poster(_encode_poster(field, max_bytes - len(insert_poster(""))))
