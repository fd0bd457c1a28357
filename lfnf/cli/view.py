"""lfnf-view: serve the viewer for a light field."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import lfnf
from lfnf.cli import source_flags
from lfnf.cli.parser import CommandParser, open_input
from lfnf.common import files
from lfnf.common.indexing import ArrayLikeField
from lfnf.common.urls import is_url, redact_url
from lfnf.container.byte_sources import open_byte_source
from lfnf.metrics.comparison import check_comparable
from lfnf.sources.reading import is_lfnf_source
from lfnf.viewer import access, server
from lfnf.viewer.download import BackgroundDownload
from lfnf.viewer.handlers import ApiHandlers
from lfnf.viewer.scenes import JsonObject, PackedScene, Scene, SourceScene

EXAMPLES = """
    lfnf-view scene.lfnf
    lfnf-view https://example.org/scene.lfnf
    lfnf-view scene.lfnf --reference scene/ --port 8000 --no-browser
    lfnf-view eslf.png --layout lenslet --grid 14x14
"""


def _get_origin(location: str) -> str | None:
    """Return the scheme, host and port of a URL, or None for a path."""
    match = re.match(r".*?://[^/]*", redact_url(location)) if is_url(location) else None
    return match and match[0].lower()


def _read_source(location: str, args: argparse.Namespace, cleanup: ExitStack) -> lfnf.Source:
    """Read FILE or the reference with the source flags. --header goes only to FILE's origin."""
    options = source_flags.get_read_options(args)
    if not is_lfnf_source(location):
        return lfnf.read(location, **options)
    headers = args.header if _get_origin(location) == _get_origin(args.file) else []
    field = open_input(argparse.Namespace(**vars(args) | {"file": location, "header": headers}))
    return lfnf.read(cleanup.enter_context(field), **options)


def _open_scene(
    args: argparse.Namespace, cleanup: ExitStack
) -> tuple[Scene, ArrayLikeField, Callable[[], JsonObject]]:
    """Return the scene of FILE, its light field, and a function that returns its fetch status.

    With a .lfnf FILE and --reference, the source flags apply only to the reference.
    """
    has_source_flags = any(source_flags.get_read_options(args).values())
    if not is_lfnf_source(args.file) or (has_source_flags and not args.reference):
        source = _read_source(args.file, args, cleanup)
        source.view(source.shape[0] // 2, source.shape[1] // 2)  # fails early if unreadable
        return SourceScene(source), source, dict
    if is_url(args.file) and not args.partial:
        remote_file = open_byte_source(args.file, dict(args.header), args.timeout)
        download = cleanup.enter_context(closing(BackgroundDownload(remote_file, args.backend)))
        field = download.wait_until_ready()
        return (
            PackedScene(field),
            field,
            lambda: {"fetchedBytes": download.fetched_bytes, "error": download.error},
        )
    field = open_input(args)
    field.prefetch(pixels=False)  # reports a corrupt file now, instead of in the page
    return PackedScene(field), field, lambda: {"fetchedBytes": field.bytes_read}


def _run_viewer(args: argparse.Namespace) -> None:
    secret = access.load_secret()
    location = redact_url(args.file) if is_url(args.file) else os.path.abspath(args.file)
    if args.port is None:
        listener = server.listen_on_preferred_port(access.derive_default_port(secret, location))
    else:
        listener = server.listen_on_port(args.port)
    with listener, ExitStack() as cleanup:
        scene, field, get_fetch_status = _open_scene(args, cleanup)
        reference = None
        if args.reference:
            source = _read_source(args.reference, args, cleanup)
            check_comparable(source, field)
            reference = SourceScene(source, scene.locate_camera)
        print(address := server.format_address(listener, secret), flush=True)
        if not args.no_browser:
            with files.translate_write_errors("a temporary file for the browser"):
                cleanup.enter_context(access.open_in_browser(address))
        handlers = ApiHandlers(scene, reference, files.get_display_name(location), get_fetch_status)
        server.run_server(handlers, listener, secret)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or `sys.argv`, and return its exit status."""
    parser = CommandParser(
        "lfnf-view", "Show a light field in a web browser. Ctrl-C stops the server.", EXAMPLES
    )
    parser.add_input("a .lfnf file, its URL, or any source that lfnf-pack accepts")
    parser.add_argument("--reference", metavar="SOURCE", help="a source to compare FILE with")
    parser.add_argument(
        "--port", type=int, metavar="N", help="0 for any free port (default: derived from FILE)"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    source_flags.add_flags(parser)
    return parser.run_command(_run_viewer, argv)


if __name__ == "__main__":
    sys.exit(main())
