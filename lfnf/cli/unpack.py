"""`lfnf-unpack`: writes a light field, one image of it, a web page or its ONNX model."""

import argparse
import sys
from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from pathlib import Path

import numpy as np

import lfnf
from lfnf.cli.parser import CommandParser, create_pair_parser, open_input, show_progress_bar
from lfnf.common import files
from lfnf.common.array_types import Array
from lfnf.common.progress import ProgressCallback
from lfnf.decoder import arguments
from lfnf.errors import ArgumentError
from lfnf.sources import writing
from lfnf.sources.arrays.npy import write_npy
from lfnf.sources.bit_depth import rescale_samples
from lfnf.sources.images.decoding import CODECS
from lfnf.sources.images.encoding import check_output_depth, encode_image
from lfnf.sources.options import VIEW_ORDERS, WriteOptions
from lfnf.sources.source import Source, Viewpoints

EXAMPLES = """
    lfnf-unpack scene.lfnf -o scene.npy                     (rows, cols, height, width, channels)
    lfnf-unpack scene.lfnf -o views/                        one PNG per view
    lfnf-unpack scene.lfnf -o views/ --layout pleno         JPEG Pleno's PPM files
    lfnf-unpack scene.lfnf -o all.png --layout mosaic       or lenslet, quilt or sweep
    lfnf-unpack scene.lfnf -o show_qs8x6a1.png              a Looking Glass quilt
    lfnf-unpack scene.lfnf -o show_qs8x6a0.75.jpg --size 3360x3360 --focus 0.5
    lfnf-unpack scene.lfnf -o views.y4m --order serpentine  one frame per view, for a video codec
    lfnf-unpack scene.lfnf -o sweep.gif                     an animation of a moving viewpoint
    lfnf-unpack scene.lfnf -o view.png --view 3.5,4         between the captured views
    lfnf-unpack scene.lfnf -o small.png --view 4,4 --shrink 4
    lfnf-unpack scene.lfnf -o focus.png --refocus -0.8 --aperture 3
    lfnf-unpack scene.lfnf -o epi.png --epi-h 4,200
    lfnf-unpack scene.lfnf -o depth.npy --disparity
    lfnf-unpack scene.lfnf -o scene.html                    a web page that needs only a browser
    lfnf-unpack scene.lfnf -o model.onnx                    a model for other languages
"""
_PAGE_SUFFIXES = (".html", ".htm")


class _OutputType(Enum):
    PAGE = auto()
    MODEL = auto()
    LIGHT_FIELD = auto()
    IMAGE = auto()


def _create_parser() -> CommandParser:
    parser = CommandParser("lfnf-unpack", "Decode a .lfnf file, or one image from it.", EXAMPLES)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a directory, an image (.png, .tif, .jpg, .webp, .bmp), "
        "or .npy, .h5, .gif, .y4m, .mp4, .html or .onnx",
    )
    parser.add_argument("--layout", choices=writing.WRITE_LAYOUTS, help="of the whole light field")
    parser.add_argument("--order", choices=VIEW_ORDERS, help="of the views in a video")
    parser.add_argument("--bit-depth", type=int, metavar="N", help="scale the samples to N bits")
    add = parser.add_argument_group("for a quilt").add_argument
    add("--grid", type=create_pair_parser(int, "x"), metavar="ROWSxCOLS", help="of its tiles")
    add("--size", type=create_pair_parser(int, "x"), metavar="HEIGHTxWIDTH", help="in pixels")
    add("--row", type=float, metavar="ROW", help="of the views (default: the middle one)")
    add("--focus", type=float, metavar="D", help="the disparity in the plane of the display")
    parser.add_argument(
        "--view",
        type=create_pair_parser(float, ","),
        metavar="ROW,COL",
        help="one view, counted from 0 (for an image, the default is the central view)",
    )
    image_flags = parser.add_mutually_exclusive_group()
    image_flags.add_argument(
        "--epi-h", type=create_pair_parser(int, ","), metavar="ROW,Y", help="a horizontal EPI"
    )
    image_flags.add_argument(
        "--epi-v", type=create_pair_parser(int, ","), metavar="COL,X", help="a vertical EPI"
    )
    image_flags.add_argument(
        "--refocus", type=float, metavar="D", help="focus on this disparity, in pixels per view"
    )
    image_flags.add_argument(
        "--disparity",
        action="store_true",
        help="the view's disparity: floats in a .npy or .tif, "
        "else grey from far (black) to near (white)",
    )
    image_flags.add_argument(
        "--rays", action="store_true", help="export a .onnx model whose input is rays"
    )
    parser.add_argument(
        "--aperture", type=float, metavar="R", help="for --refocus, in views (default: all)"
    )
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="downscale the views by a factor of N"
    )
    parser.add_argument("--float", action="store_true", help="float32 in 0..1, for .npy and .tif")
    parser.add_argument("--threads", type=int, metavar="N", help="number of decoding threads")
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")
    parser.add_input()
    return parser


def _render_image(
    field: lfnf.LightField,
    args: argparse.Namespace,
    can_store_floats: bool,
    progress: ProgressCallback,
) -> Array:
    dtype = np.float32 if args.float else None
    if args.epi_h:
        return field.epi(row=args.epi_h[0], y=args.epi_h[1], dtype=dtype)
    if args.epi_v:
        return field.epi(col=args.epi_v[0], x=args.epi_v[1], dtype=dtype)
    if args.refocus is not None:
        return field.refocus(
            args.refocus,
            args.aperture,
            centre=args.view,
            shrink=args.shrink,
            dtype=dtype,
            progress=progress,
        )
    row, col = args.view or (field.shape[0] // 2, field.shape[1] // 2)
    if not args.disparity:
        return field.view(row, col, shrink=args.shrink, dtype=dtype, progress=progress)
    disparity = field.disparity(row, col, shrink=args.shrink, progress=progress)
    if can_store_floats:
        return disparity
    grey: Array = np.interp(
        disparity, field.disparity_range or (disparity.min(), disparity.max()), (0, 255)
    )
    return grey.round().astype(np.uint8)


def _select_output_type(args: argparse.Namespace) -> _OutputType:
    """Return what the flags and the output's name select. Raise for a flag that has no effect."""
    suffix = writing.get_output_suffix(args.output)
    is_epi = args.epi_h or args.epi_v
    has_image_flag = args.view or is_epi or args.disparity or args.refocus is not None
    layout_flags = args.layout, args.grid, args.size, args.row, args.focus, args.order
    has_layout = any(value is not None for value in layout_flags)
    has_pixel_flag = (
        has_image_flag or has_layout or args.float or args.bit_depth is not None or args.shrink != 1
    )
    conflicts = {
        "a .onnx model takes no flag but --rays": suffix == ".onnx" and has_pixel_flag,
        "a web page holds the whole file, and takes no flag that selects or converts pixels": (
            suffix in _PAGE_SUFFIXES and has_pixel_flag
        ),
        "--rays is for a .onnx model": args.rays and suffix != ".onnx",
        "--aperture is for --refocus": args.aperture is not None and args.refocus is None,
        "an EPI takes neither --view nor --shrink": is_epi and (args.view or args.shrink != 1),
        f"one image needs an image or .npy file, not a {suffix or 'directory'}": has_image_flag
        and suffix not in (".npy", *CODECS),
        "a quilt's name takes no flag for one image; --row and --focus adjust a quilt": (
            has_image_flag or args.float
        )
        and writing.is_quilt_path(args.output),
        "--layout, --order and a quilt's flags are for the whole light field": has_layout
        and has_image_flag,
        "--bit-depth is not for --float or --disparity": args.bit_depth is not None
        and (args.float or args.disparity),
        "--float needs a .npy or .tif file, and no --layout": args.float
        and (CODECS.get(suffix, suffix) not in (".npy", "tiff") or has_layout),
    }
    for message, is_conflict in conflicts.items():
        if is_conflict:
            raise ArgumentError(message)
    check_output_depth(args.bit_depth, suffix)
    if suffix in _PAGE_SUFFIXES:
        return _OutputType.PAGE
    if suffix == ".onnx":
        return _OutputType.MODEL
    holds_all_views = suffix not in CODECS or has_layout or writing.infer_layout(args.output)
    return _OutputType.LIGHT_FIELD if holds_all_views and not has_image_flag else _OutputType.IMAGE


def _write_field(
    field: lfnf.LightField, args: argparse.Namespace, progress: ProgressCallback
) -> None:
    render_view = partial(field.view, shrink=args.shrink)
    view_size = map(len, arguments.get_pixel_centres(field.shape[2:4], args.shrink))
    shape = (*field.shape[:2], *view_size, field.shape[4])
    if args.float:  # a `Source` holds only integer samples
        positions = np.ndindex(shape[:2])
        views = (render_view(*position, dtype=np.float32) for position in positions)
        tracked_views = writing.track_progress(views, shape[0] * shape[1], progress)
        with files.create_file(args.output, args.force) as temporary_path:
            write_npy(temporary_path, shape, np.dtype(np.float32), tracked_views)
        return
    source = Source(shape, field.bit_depth, render_view, field.meta, input_paths=field.input_paths)
    source.locate_camera = None if field.disparity_range is None else field.locate_camera
    focus = args.focus and args.focus / args.shrink  # disparity is in full-size pixels
    options = WriteOptions(
        args.layout, args.grid, args.size, args.row, focus, args.order, args.bit_depth
    )
    viewpoints = Viewpoints(render_view, field.locate_camera)
    writing.write_source(source, viewpoints, args.output, options, args.force, progress)


def _run_command(args: argparse.Namespace) -> None:
    files.check_local_path(args.output, "--output")
    output_type, path = _select_output_type(args), Path(args.output)
    with (
        open_input(args, threads=args.threads) as field,
        show_progress_bar("Unpacking") as progress,
        files.name_file_in_errors(args.output),
    ):
        files.InputFiles(field.input_paths).check_outputs([path])
        if output_type is _OutputType.LIGHT_FIELD:
            _write_field(field, args, progress)
            return
        with files.create_file(path, args.force) as temporary_path:
            if output_type is _OutputType.PAGE:
                from lfnf.viewer.export import export_page

                temporary_path.write_bytes(export_page(field, files.get_display_name(args.file)))
                return
            if output_type is _OutputType.MODEL:
                temporary_path.write_bytes(field.to_onnx("rays" if args.rays else "view"))
                return
            codec = CODECS.get(path.suffix.lower())
            image = _render_image(field, args, codec in (None, "tiff"), progress)
            bit_depth = 8 if args.disparity else args.bit_depth or field.bit_depth
            if args.bit_depth:
                image = rescale_samples(image, field.bit_depth, bit_depth)
            if codec is None:
                write_npy(temporary_path, image.shape, image.dtype, [image])
            else:
                meta = {} if args.disparity else field.meta
                temporary_path.write_bytes(
                    encode_image(np.atleast_3d(image), bit_depth, path.suffix, meta)
                )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, by default the process's arguments; return its exit status."""
    return _create_parser().run_command(_run_command, argv)


if __name__ == "__main__":
    sys.exit(main())
