"""`lfnf-pack`: parses the flags of a pack or a batch, and prints the results."""

import argparse
import gc
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import lfnf
from lfnf import batch, cluster, pack_request, pack_source, packing
from lfnf.cli import source_flags
from lfnf.cli.parser import (
    CommandParser,
    create_pair_parser,
    show_progress_bar,
)
from lfnf.cli.streams import escape_control_characters, print_error
from lfnf.common import files
from lfnf.common.urls import redact_url, redact_urls
from lfnf.encoder import settings
from lfnf.errors import AccessError
from lfnf.sources.reading import SourceLike

GC_THRESHOLD = 200_000  # allocations; with the default, scanning torch's objects takes a second
EXAMPLES = """
    lfnf-pack --demo                          writes demo.lfnf, and the animation demo.png
    lfnf-pack scene/ -o scene.lfnf            about 42 dB
    lfnf-pack scene.zip --dry-run             describes the source, and exits
    lfnf-pack scene/ -o scene.lfnf --bpp 0.005,0.02,0.1 --effort fast
    lfnf-pack views/ -o row.lfnf --grid 1x48 --psnr 45
    lfnf-pack eslf.png -o lytro.lfnf --layout lenslet --grid 14x14 --views 8x8
    lfnf-pack scenes/* -o packed/ --scheduler tcp://scheduler:8786
    lfnf-pack scene/ -o net.lfnf --model fura --width 32,64 --depth 2,5 --bits 4,6 --bpp 0.1
    lfnf-pack scene/ -o net.lfnf --network model.pt2 --bits 8
"""


def _create_list_parser[T](parse_value: Callable[[str], T]) -> Callable[[str], list[T]]:
    def parse_list(text: str) -> list[T]:
        items = text.split(",")
        has_decimal_comma = len(items) == 2 and items[0] == "0" and items[1].isdigit()
        if parse_value is float and has_decimal_comma:
            raise argparse.ArgumentTypeError(
                f"a comma separates rates; for one rate, write 0.{items[1]}"
            )
        try:
            return list(map(parse_value, items))
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"expected {'numbers' if parse_value is float else 'integers'} "
                f"separated by commas, not {text!r}"
            ) from None

    return parse_list


def _parse_meta_entry(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not key or not separator:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def _create_parser() -> CommandParser:
    parser = CommandParser("lfnf-pack", "Pack light fields into .lfnf files.", EXAMPLES)
    parse_floats, parse_integers = _create_list_parser(float), _create_list_parser(int)
    add = parser.add_argument
    add("sources", nargs="*", metavar="SOURCE", help="a directory of views, an image or a file")
    add("--demo", action="store_true", help="pack the built-in scene, and animate it")
    add("-o", "--output", metavar="OUT", help="a .lfnf file, or a directory for several sources")
    add_rate = parser.add_mutually_exclusive_group().add_argument
    add_rate(
        "--quality",
        type=parse_floats,
        metavar="Q",
        help=f"0 to 100 (default: {settings.DEFAULT_QUALITY}); each rate may be a list, as 30,50",
    )
    add_rate("--bpp", type=parse_floats, metavar="X", help="maximum bits per pixel, over all views")
    add_rate("--psnr", type=parse_floats, metavar="DB", help="minimum PSNR, in dB")
    add("--effort", choices=list(settings.EFFORTS), help="more effort gives a smaller file")
    add("--model", choices=settings.MODELS, help="default: layered")
    add(
        "--meta",
        type=_parse_meta_entry,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="store this text in the metadata",
    )
    add("--device", choices=settings.DEVICES, help="default: %(default)s")
    add("--seed", type=int, metavar="N", help="of the fit's random numbers (default: %(default)s)")
    add("--scheduler", metavar="ADDRESS", help="run the packs on this Dask cluster")
    add("--dry-run", action="store_true", help="describe each source, and exit")
    add("--force", action="store_true", help="replace the output if it exists")
    add("--json", action="store_true", help="print each result as a line of JSON")
    source_flags.add_flags(parser)
    add = parser.add_argument_group(
        "for --model fura and trained networks; a list, such as 32,64, tries each value"
    ).add_argument
    add("--width", type=parse_integers, metavar="N", help="units in a layer")
    add("--depth", type=parse_integers, metavar="N", help="number of sine layers")
    add("--bits", type=parse_integers, metavar="N", help="3 to 9 (default: selected per layer)")
    add("--epochs", type=float, metavar="N", help="of training")
    add("--finetune-epochs", type=float, metavar="N", help="of training after k-means")
    add("--signet", metavar="FILE", help="a state dict that was trained on SOURCE")
    add("--network", metavar="FILE", help="a .pt2 or .onnx network that was trained on SOURCE")
    add(
        "--size",
        type=create_pair_parser(int, "x"),
        metavar="HEIGHTxWIDTH",
        help="of the views, where SOURCE is a network or a state dict",
    )
    parser.set_defaults(**pack_request.DEFAULT_OPTIONS)
    return parser


def _print_source(source: lfnf.Source, args: argparse.Namespace, name: str = "") -> None:
    """Describe `source`. In a batch, `name` is its path or URL."""
    if args.json and args.dry_run:
        values = {key: getattr(source, key) for key in ("shape", "bit_depth", "origin", "meta")}
        source_name = None if args.demo else redact_url(name or args.sources[0])
        print(json.dumps({"source": source_name, **values}))
        return
    prefix = f"{redact_url(name)}: " if name else ""
    line = escape_control_characters(prefix + source_flags.describe_source(source))
    print(line, file=sys.stderr if args.json else sys.stdout, flush=True)


def _print_result(result: lfnf.Packed, args: argparse.Namespace, **batch_fields: Any) -> None:
    if args.json:
        print(json.dumps(asdict(result) | batch_fields), flush=True)
        return
    alpha = "" if result.psnr_alpha is None else f", alpha {result.psnr_alpha:.2f}"
    print(
        f"{escape_control_characters(result.path)}: {result.bytes:,} bytes, {result.bpp:.4g} bpp, "
        f"PSNR {result.psnr:.2f} dB (PSNR-YCbCr {result.psnr_ycbcr:.2f}, "
        f"Y {result.psnr_y:.2f}, worst view {result.worst_view:.2f}{alpha}), "
        + ("already done" if batch_fields.get("skipped") else f"in {result.seconds:.0f} s"),
        flush=True,
    )
    if result.float_psnr is not None:
        print(f"  before quantisation: PSNR {result.float_psnr:.2f} dB")
        for name, byte_count in result.tensor_bytes.items():
            print(f"  {escape_control_characters(name)}: {byte_count:,} bytes")
    for point in result.hull:
        print(
            f"  on the hull: width {point.width}, depth {point.depth}, bits "
            f"{' '.join(map(str, point.bits))}: {point.bytes:,} bytes, {point.psnr_ycbcr:.2f} dB"
        )


def _check_animation_output(path: Path, source: lfnf.Source, force: bool) -> None:
    """The user does not name this file, so --force covers only an earlier animation."""
    from PIL import Image

    files.InputFiles(source.input_paths).check_outputs([path])
    files.check_writable(path, force)
    if not path.exists():
        return
    with suppress(OSError, ValueError), Image.open(path, formats=["PNG"]) as image:
        if getattr(image, "is_animated", False):
            return
    raise AccessError(f"{path} is not an animation from --demo, so it is not replaced")


def _pack_scene(args: argparse.Namespace, request: pack_request.PackRequest) -> None:
    output_path, animation_path = Path(args.output or "demo.lfnf"), None
    if args.demo:
        from lfnf.sources.demo import DemoScene

        scene: SourceLike = DemoScene().create_source()
        animation_path = output_path.parent / f"{output_path.name.removesuffix('.lfnf')}.png"
    else:
        [scene] = args.sources
    source = pack_source.open_source(request, scene)
    if args.dry_run:
        _print_source(source, args)
        return
    if animation_path is not None:
        _check_animation_output(animation_path, source, args.force)
    with show_progress_bar("Packing") as progress:
        results = packing.run_pack(
            source,
            pack_request.resolve_settings(request, scene),
            output_path,
            force=request.force,
            progress=progress,
            on_start=partial(_print_source, source, args),
        )
    for result in results:
        _print_result(result, args)
    if animation_path is not None:
        lfnf.write(results[-1].path, animation_path, layout="sweep", force=args.force)
        if not args.json:
            name = escape_control_characters(str(animation_path))
            print(f"Open {name} in a web browser to see the decoded scene move.")


def _describe_sources(
    args: argparse.Namespace, request: pack_request.PackRequest
) -> Iterator[batch.JobResult]:
    for name in args.sources:
        try:
            _print_source(pack_source.open_source(request, name), args, name)
            yield batch.JobResult(name)
        except lfnf.LfnfError as error:
            yield batch.JobResult(name, error=str(error))


def _run_jobs(
    args: argparse.Namespace, request: pack_request.PackRequest
) -> Iterator[batch.JobResult]:
    jobs = batch.create_jobs(args.sources, Path(args.output), request)
    conflicts = batch.find_input_conflicts(jobs)
    yield from (batch.JobResult(source, error=error) for source, error in conflicts.items())
    jobs = [job for job in jobs if job.source not in conflicts]
    if args.scheduler:
        yield from cluster.run_jobs(jobs, args.scheduler)
        return
    for job in jobs:
        with show_progress_bar(
            f"Packing {escape_control_characters(job.output_path.stem)}"
        ) as progress:
            on_source = partial(_print_source, args=args, name=job.source)
            job_result = batch.run_job(job, on_source, progress)
        yield job_result


def _pack_batch(args: argparse.Namespace, request: pack_request.PackRequest) -> None:
    failures, job_count = [], 0
    job_results = _describe_sources(args, request) if args.dry_run else _run_jobs(args, request)
    for job_result in job_results:
        job_count += 1
        source_name = redact_url(job_result.source)
        for result in job_result.files:
            _print_result(result, args, source=source_name, skipped=job_result.is_skipped)
        if job_result.error is not None:
            error = redact_urls(job_result.error).removeprefix(f"{source_name}: ")
            failures.append(f"{source_name}: {error}")
            if args.json:
                print(json.dumps({"source": source_name, "error": error}), flush=True)
    if job_count == len(failures) == 1:
        raise lfnf.LfnfError(failures[0])
    for failure in failures:
        print_error(f"failed: {failure}")
    if failures:
        raise lfnf.LfnfError(f"{len(failures)} of {job_count} scenes failed")


def _run_command(parser: CommandParser, args: argparse.Namespace) -> None:
    if args.demo == bool(args.sources):
        parser.error("exactly one of SOURCE and --demo is required")
    if not args.output and not (args.demo or args.dry_run):
        parser.error("an output is required: -o OUT.lfnf")
    gc.set_threshold(GC_THRESHOLD)
    files.check_local_path(args.output or "", "--output")
    is_directory_output = args.output is not None and files.is_directory_path(args.output)
    is_batch = len(args.sources) > 1 or args.scheduler or is_directory_output
    options = {name: getattr(args, name) for name in pack_request.OPTION_NAMES}
    request = pack_request.create_request(args.sources, options | {"meta": dict(args.meta)})
    if is_batch and not args.demo:
        _pack_batch(args, request)
        return
    with files.name_file_in_errors(next(iter(args.sources), None)):
        _pack_scene(args, request)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with `argv`, by default the process's arguments; return its exit status."""
    parser = _create_parser()
    return parser.run_command(partial(_run_command, parser), argv)


if __name__ == "__main__":
    sys.exit(main())
