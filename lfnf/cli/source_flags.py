"""The flags that control how a source is read, for every command that takes one."""

import argparse
from typing import cast

from lfnf.cli.parser import create_pair_parser
from lfnf.common.indexing import describe_shape
from lfnf.sources import Source, options
from lfnf.sources.options import ReadOptions


def _parse_range(text: str) -> slice:
    bounds = [int(bound) if bound.strip() else None for bound in text.split(":")]
    if len(bounds) not in (2, 3):
        raise ValueError
    return slice(*bounds)


def parse_ranges(text: str) -> tuple[slice, slice]:
    """Parse `text` such as "0:100,50:200". Raises `argparse.ArgumentTypeError` if malformed."""
    try:
        first, second = map(_parse_range, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected two ranges such as 0:100,50:200, not {text!r}"
        ) from None
    return first, second


def _parse_views(text: str) -> tuple[int, int] | tuple[slice, slice]:
    return parse_ranges(text) if ":" in text else create_pair_parser(int, "x")(text)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag to `parser` for each keyword of `lfnf.read`."""
    add = parser.add_argument_group("for a source that does not declare its layout").add_argument
    add(
        "--grid",
        type=create_pair_parser(int, "x"),
        metavar="ROWSxCOLS",
        help="of views, lenslet pixels or tiles",
    )
    add("--layout", choices=options.READ_LAYOUTS, help="for one image: lenslet, mosaic or quilt")
    add("--dataset", metavar="NAME", help="the array to read from a .h5, .mat or .npz file")
    add("--axes", metavar="LIST", help="of an array, such as y,x,channel,row,col or view,y,x")
    add("--pattern", help="of the views' names, such as 'take3_{row}_{col}.png'")
    add("--order", choices=options.VIEW_ORDERS, help="in which the views are numbered")
    add("--flip", choices=options.FLIP_AXES, help="reverse these axes of the grid")
    add(
        "--matrix",
        choices=options.MATRIX_NAMES,
        metavar="NAME",
        help="for PGX and video: %(choices)s",
    )
    add("--bit-depth", type=int, metavar="N", help="significant bits per sample")
    add("--float-max", type=float, metavar="X", help="the float sample that is white; default: 1")
    add(
        "--no-check",
        dest="check",
        action="store_false",
        default=None,
        help="read views that fail the consistency check",
    )
    add = parser.add_argument_group("to select a part of a source").add_argument
    add(
        "--views",
        type=_parse_views,
        metavar="PART",
        help="the central 13x13, or ranges: 0:9:2,0:9:2",
    )
    add("--crop", type=parse_ranges, metavar="TOP:BOTTOM,LEFT:RIGHT", help="in pixels")
    add("--scale", type=float, metavar="X", help="downscale the views; 0.5 halves them")


def get_read_options(args: argparse.Namespace) -> ReadOptions:
    """Return the keywords of `lfnf.read` from `args`, whose parser has had `add_flags`."""
    return cast(ReadOptions, {name: getattr(args, name) for name in options.OPTION_NAMES})


def describe_source(source: Source) -> str:
    """Return one line with the shape, the bit depth and the layout of `source`."""
    origin = f" ({source.origin})" if source.origin else ""
    return f"Found {describe_shape(source.shape, source.bit_depth)}{origin}"
