"""Fuzz the decoder with atheris. Checksums are repaired, so that mutations reach the parser.

A finding is an exception other than an LfnfError, a warning, a crash, 20 s or 3 GB for one input,
or a small file on whose validity or pixels the reference decoder disagrees. The kernels run in
their checked build, where an access out of bounds is a finding too.

examples:
  python -m tools.fuzz --minutes 30
  python -m tools.fuzz --replay results/fuzz/crash-1234    also leaves crash-1234.lfnf
"""

import argparse
import io
import math
import struct
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lfnf"]):
    import lfnf
    import lfnf.decoder.backends.jit.backend
    import lfnf.decoder.backends.onnx.backend  # lazy imports would escape the instrumentation
    import lfnf.decoder.light_field
    from lfnf import errors
    from lfnf.cli.parser import CommandParser
    from lfnf.conformance.cases import VECTOR_DIRECTORY
    from lfnf.container.file_index import MAGIC, PREAMBLE_BYTES, Chunk, serialise_index
    from lfnf.container.header import Header
    from lfnf.container.records import get_grammar
    from lfnf.errors import LimitError
    from lfnf.kernels import compiler, library

import numpy as np
import zstandard

from spec import plain
from tools.vectors.drafts import EditableFile, assemble_file

_ENTRY = struct.Struct("<BHH")  # kind, slot, size
MAX_REFERENCE_ELEMENTS = 1 << 14  # the reference decoder is too slow for more
COLOUR_TOLERANCE = 1 / 255


def serialise_fuzz_input(file: EditableFile) -> bytes:
    """Return the bytes to mutate: the header's size and bytes, then each entry and its chunk."""
    fields = get_grammar(Header).build(file.header)
    chunks = (_ENTRY.pack(c.kind, c.slot, len(c.data)) + c.data for c in file.chunks)
    return struct.pack("<H", len(fields)) + fields + b"".join(chunks)


def create_file_bytes(fuzz_input: bytes) -> bytes:
    """Return a file with valid checksums. An input with the signature keeps its frame and index."""
    if fuzz_input.startswith(MAGIC):
        size = int.from_bytes(fuzz_input[8:12], "little")
        return assemble_file(
            fuzz_input[PREAMBLE_BYTES:][:size], fuzz_input[PREAMBLE_BYTES + size :]
        )
    stream, chunks = io.BytesIO(fuzz_input), []
    fields = stream.read(int.from_bytes(stream.read(2), "little"))
    while len(entry := stream.read(_ENTRY.size)) == _ENTRY.size:
        chunk_kind, slot, size = _ENTRY.unpack(entry)
        chunks.append(Chunk(slot, stream.read(size), chunk_kind))
    descriptor = zstandard.compress(fields + serialise_index(chunks), 1)
    return assemble_file(descriptor, b"".join(chunk.data for chunk in chunks))


def _render_samples(field: lfnf.LightField) -> None:
    last_ray = np.subtract(field.shape[:4], 1)
    field[0, 0, :9, :9]
    field.pixels([last_ray, last_ray / 3], dtype=np.float32)
    if math.prod(field.shape) <= MAX_REFERENCE_ELEMENTS:
        field.prefetch()
        field[tuple(last_ray)]
        field.refocus(0.5, views=2, shrink=2)
        if field.info().outputs.get("disparity"):
            field.disparity(0, 0)


def _verify_file(data: bytes, backend: str) -> bool:
    """Return whether `backend` accepts `data`. Raises `LimitError` and internal errors."""
    try:
        with lfnf.open(data, threads=1, backend=backend) as field:
            field.verify()
    except lfnf.LfnfError as error:
        if type(error) in (LimitError, lfnf.LfnfError):
            raise
        return False
    return True


def _has_finite_values(reference: plain.Decoded, rays: np.ndarray) -> bool:
    """Return whether no value of `rays` comes near to overflowing, which leaves them undefined."""
    values: list[np.ndarray] = []
    with np.errstate(all="ignore"):
        for op in reference.header.operations:
            values.append(plain.evaluate_operation(op, rays, values, reference.tensors))
    return all((abs(value) < 1e18).all() for value in values)


def _compare_pixels(data: bytes, reference: plain.Decoded) -> None:
    """Compare some rays. ONNX Runtime decides whether float32 suffices for the program."""
    rays = np.float32(
        np.random.default_rng(0).random((24, 4)) * np.subtract(reference.shape[:4], 1)
    )
    rays[:16, :2] = rays[0, :2]
    expected = reference.colours(rays)

    def measure_error(backend: str) -> float:
        with lfnf.open(data, threads=1, backend=backend) as field:
            return np.abs(field.pixels(rays, dtype=np.float32) - expected).max()

    if (error := measure_error("jit")) > COLOUR_TOLERANCE and _has_finite_values(
        reference, rays.astype(float)
    ):
        assert measure_error("onnx") > COLOUR_TOLERANCE / 50, f"the kernels are wrong by {error}"


def check_input(fuzz_input: bytes) -> None:
    """Raise an exception if `fuzz_input` is a finding."""
    data, element_count, reference = create_file_bytes(fuzz_input), 0, None
    with warnings.catch_warnings(action="error"), suppress(LimitError, plain.AboveLevel):
        is_valid = _verify_file(data, "jit")
        # The fuzzer sees no branches of a kernel. Those of numpy's entropy decoder guide it.
        assert _verify_file(data, "onnx") == is_valid, "the back ends disagree on its validity"
        with suppress(errors.MalformedError, errors.CorruptError, errors.UnsupportedError):
            tensors = lfnf.open(data).info().tensors
            element_count = sum(math.prod(tensor.shape) for tensor in tensors)
        if is_valid:
            with lfnf.open(data, threads=1, backend="jit" if len(data) % 8 else "onnx") as field:
                _render_samples(field)
        if element_count <= MAX_REFERENCE_ELEMENTS:
            with suppress(plain.Invalid), warnings.catch_warnings(action="ignore"):
                reference = plain.decode(data)
            message = f"the decoders disagree: only lfnf {'accepts' if is_valid else 'rejects'} it"
            assert (reference is not None) == is_valid, message
        if reference is not None:
            _compare_pixels(data, reference)


def run_fuzzer(arguments: argparse.Namespace) -> None:
    target = replace(compiler.get_host_target(), is_checked=True)
    kernels = library.KernelLibrary(
        replace(target, lane_count=arguments.lanes or target.lane_count)
    )
    library.get_library = lambda: kernels
    if arguments.replay:
        arguments.replay.with_suffix(".lfnf").write_bytes(
            create_file_bytes(arguments.replay.read_bytes())
        )
        return check_input(arguments.replay.read_bytes())
    (corpus := arguments.out / "fuzz" / "corpus").mkdir(parents=True, exist_ok=True)
    for path in VECTOR_DIRECTORY.glob("*.lfnf"):
        (corpus / path.name).write_bytes(path.read_bytes())
        with suppress(lfnf.LfnfError, struct.error):
            (corpus / path.stem).write_bytes(
                serialise_fuzz_input(EditableFile.from_bytes(path.read_bytes()))
            )
    flags = [f"-max_total_time={int(60 * arguments.minutes)}", f"-artifact_prefix={corpus.parent}/"]
    flags += ["-timeout=20", "-rss_limit_mb=3000", "-max_len=6000", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], check_input)
    return atheris.Fuzz()


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser("tools.fuzz", *__doc__.split("examples:"))
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--lanes", type=int, choices=[4, 8, 16], help="default: the CPU's")
    parser.add_argument("--replay", type=Path, metavar="FINDING", help="run one input again")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for corpus and findings")
    return parser.run_command(run_fuzzer, argv)


if __name__ == "__main__":
    sys.exit(main())
