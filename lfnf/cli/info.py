"""lfnf-info: print the summary of a .lfnf file."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from lfnf.cli.parser import CommandParser, open_input, show_progress_bar
from lfnf.cli.streams import escape_control_characters
from lfnf.common.indexing import describe_shape
from lfnf.decoder.summary import Summary

EXAMPLES = """
    lfnf-info scene.lfnf
    lfnf-info scene.lfnf --verify
    lfnf-info https://example.org/scene.lfnf --json
"""
MAX_METADATA_CHARACTERS = 800  # printed for one metadata value


def _format_summary(summary: Summary) -> Iterator[str]:
    yield f"Shape      {summary.shape}: {describe_shape(summary.shape, summary.bit_depth)}"
    yield f"Samples    transfer function {summary.transfer}, alpha {summary.alpha}"
    yield f"Size       {summary.bytes:,} bytes, {summary.bpp:.4g} bpp"
    yield f"Format     version {summary.version}, level {summary.level}"
    extensions = f", for the extensions: {', '.join(summary.extensions)}" * bool(summary.extensions)
    yield f"Readers    lfnf {summary.min_release} or later{extensions}"
    yield f"Header     {summary.header_bytes:,} bytes, with the index"
    yield f"Required   the first {summary.required_bytes:,} bytes, to render anything"
    if summary.disparity_range:
        yield "Disparity  {:.3g} to {:.3g} pixels per view".format(*summary.disparity_range)
    for key, value in summary.meta.items():
        text = json.dumps(value, ensure_ascii=False)
        if len(text) > MAX_METADATA_CHARACTERS:
            text = f"{text[:MAX_METADATA_CHARACTERS]}... (truncated; see --json)"
        yield f"Metadata   {key}: {text}"
    yield ""
    yield f"Program: {summary.operations_per_pixel:,} operations per pixel (multiply-adds)"
    yield from (f"  {line}" for line in summary.program)
    yield from (f"  {name} = {value}" for name, value in summary.outputs.items())
    yield ""
    format_row = "{:8}{:16}{:11}{:>6}{:>11}{:>7}  {}".format
    yield format_row("Tensor", "Shape", "Transform", "Blocks", "Bytes", "Share", "Codebook")
    for tensor_index, tensor in enumerate(summary.tensors):
        shape = "x".join(map(str, tensor.shape))
        sizes = tensor.blocks, f"{tensor.bytes:,}", f"{tensor.bytes / summary.bytes:.1%}"
        codebook = tensor.codebook + (f"; filter in {tensor.filter}" if tensor.filter else "")
        yield format_row(f"t{tensor_index}", shape, tensor.transform, *sizes, codebook)


def _print_summary(args: argparse.Namespace) -> None:
    with open_input(args) as field:
        if args.verify:
            with show_progress_bar("Verifying") as progress:
                field.verify(progress=progress)
        summary = field.info()
    if args.json:
        print(json.dumps({**asdict(summary), "verified": args.verify}))
        return
    print("\n".join(map(escape_control_characters, _format_summary(summary))))
    if args.verify:
        print("\nVerified: every block passes its checksum and decodes.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, or `sys.argv`, and return its exit status."""
    parser = CommandParser(
        "lfnf-info", "Show a .lfnf file's header, program and tensor sizes.", EXAMPLES
    )
    parser.add_argument("--verify", action="store_true", help="check and decode the whole file")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_input()
    return parser.run_command(_print_summary, argv)


if __name__ == "__main__":
    sys.exit(main())
