"""A light field as HTML, for notebooks."""

from html import escape

import numpy as np

from lfnf.common.array_types import Floats
from lfnf.common.html_images import format_image_tag
from lfnf.common.indexing import describe_shape
from lfnf.decoder.summary import Summary

MAX_VALUE_CHARACTERS = 200  # shown of each metadata value


def format_html_summary(summary: Summary, preview: Floats | None) -> str:
    """Return a table of `summary`, beside a (height, width, channels) `preview` in 0..1."""
    properties = {
        "Shape": describe_shape(summary.shape, summary.bit_depth),
        "Size": f"{summary.bytes:,} bytes, {summary.bpp:.3g} bpp",
    }
    if summary.disparity_range:
        far, near = summary.disparity_range
        properties["Disparity"] = f"{far:.3g} to {near:.3g} pixels per view"
    rows = "".join(
        f'<tr><th>{escape(key)}</th><td style="text-align:left">'
        f"{escape(str(value)[:MAX_VALUE_CHARACTERS])}</td></tr>"
        for key, value in [*properties.items(), *summary.meta.items()]
    )
    image = "" if preview is None else format_image_tag(np.rint(255 * preview), "the middle view")
    style = "display:flex;gap:1em;align-items:center"
    return f'<div style="{style}">{image}<table>{rows}</table></div>'
