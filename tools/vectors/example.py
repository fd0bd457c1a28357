"""The specification's example: a file, and the page that annotates its bytes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import lfnf
from lfnf.coding.codebooks import Uniform
from lfnf.coding.huffman import Code
from lfnf.coding.plane_tensors import Tier
from lfnf.coding.run_length import get_bucket
from lfnf.container.file_index import Chunk
from lfnf.program.graph import Program
from spec import plain
from tools.vectors import invalid
from tools.vectors.coded_tensors import EVERY_THRESHOLD
from tools.vectors.drafts import EditableFile, assemble_file
from tools.vectors.frames import create_raw_frame

ANNOTATIONS = (  # the size of each run of bytes, and its description
    (8, "magic; version"),
    (8, "head_size; head_crc"),
    (9, "a Zstandard frame, and the start of its only block, which is stored as it is"),
    (5, "shape: 1x2 views of 2x2 pixels, 1 channel"),
    (4, "bit_depth 8; transfer; alpha; no rig"),
    (1, "1 operation"),
    (4, "sample: planes 0, weights 1, no displacement"),
    (7, "reach; origin; spacing 1; no taps; no prefilter"),
    (2, "colour is value 0; no disparity"),
    (1, "2 tensors"),
    (4, "a plane tensor of shape (1, 2, 2)"),
    (5, "step 0.25; no finer"),
    (4, "1 tier: 1 level, tiles of 2x2"),
    (4, "1 pass: divisor 1, model 0; none required"),
    (7, "a small tensor of shape (1, 1, 1, 2); no transform"),
    (6, "Uniform: step 0.25; no finer"),
    (4, "runs; 1 pass: divisor 1, code 0"),
    (10, "1 code of 4 rows: symbols 0, 1, 64 and 192 have the words 0, 10, 110 and 111"),
    (3, "1 model: no thresholds, 2 codes"),
    (9, "the same code, for class 0"),
    (1, "a code with no rows, for the digits"),
    (1, "no meta"),
    (10, "the index of 2 chunks: kinds; slots 1 and 0"),
    (8, "sizes 2 and 5"),
    (8, "checksums"),
    (2, "slot 1: a count of 2; words 111 110; signs 0 0"),
    (5, "slot 0: in_use 1; counts 2 and 0; words 111 10; signs 0 1; padding"),
)
PAGE_TEMPLATE = """# An example

This is the vector `example`. `python -m tools.vectors` writes this page.

```
{dump}
```

Slot 1 holds the weights. Symbol 192 is no zeros and a magnitude of 4, and symbol 64 is no zeros
and a magnitude of 2. So the two views weigh the plane by 1 and by 0.5.

Slot 0 holds the plane. Its first step has one position in each of the four bands. Symbol 192 puts
4 in band 0. Symbol 1 is one zero and a magnitude of 1, so it passes over band 1 and puts -1 in
band 2. The indices are `[[4, 0], [-1, 0]]`, which the codebook and the wavelet turn into
`[[0.625, 0.625], [0.375, 0.375]]`.

The views decode to `{views[0]}` and `{views[1]}`.

## Context scores

This model has no thresholds, so every cell has class 0. With any, a decoder needs these
[scores](tensors.md#contexts). The tile has one level, which is its coarsest, so in group 0 the
`prediction` is 1024. Each band is a grid of 2 x 2 positions, and a step has one of them.

The first step decodes 4 and -1. From then on, `known` at position `(0, 0)` is `64 / 1 * 4 = 256` in
band 0, and 64 in band 2. That position is a corner of `(1, 1)`, and a side of `(0, 1)` and of
`(1, 0)`. Those three lie outside the tile, but have cells like any other.

| Step | Band | `prediction * A // B + C * known + D * sides + E * corners` | Score | Bucket |
| --- | --- | --- | --- | --- |
{scores}

Bands 1 and 3 have only the prediction. With the thresholds `[20, 23]`, bucket 19 would be class 0,
buckets 20 to 22 class 1, and bucket 23 class 2.

If the tier had a finer level, position `(0, 0)` of band 2 would be the parent of four positions
there. Their `prediction` would be `4 * 64 + 0 + 0 = 256`.
"""


def create_example_file() -> bytes:
    """Return a valid file that is small enough to decode by hand."""
    code = Code((bytes([1, 2]), bytes([3]), b"", bytes([3])))
    header = invalid.VALID_FILE.header
    planes = replace(header.tensors[0], shape=(1, 2, 2), tiers=(Tier(1, (2, 2)),))
    model = replace(invalid.MODEL, thresholds=(), codes=(code, Code(())))
    header = replace(
        header,
        shape=(1, 2, 2, 2, 1),
        program=Program((invalid.SAMPLE_OP,), 0, None),
        tensors=(
            replace(planes, codebook=Uniform(0.25), passes=planes.passes[1:]),
            header.tensors[1],
        ),
        codes=(code,),
        models=(model,),
    )
    file = EditableFile(
        header, (Chunk(1, bytes([2, 0b11111000])), Chunk(0, bytes([0, 1, 2, 0, 0b11110010])))
    )
    return assemble_file(create_raw_frame(file.descriptor), file.chunk_data)


def _format_score_rows(data: bytes) -> Iterator[str]:
    """Yield a row of the table for each step, in the two bands that have a coefficient."""
    decoded, bands = plain.decode(data), [0, 2]
    final_known = 64 * np.abs(decoded.indices[0])
    tier, model = decoded.header.tensors[0].tiers[0], plain.Record(thresholds=EVERY_THRESHOLD)
    for step, (a, b, c, d, e) in plain.STEPS.items():
        known_in_tile = final_known * any(step)
        contexts = plain.compute_contexts(known_in_tile, 0, bands)
        buckets = plain.classify_cells(known_in_tile, tier, 0, bands, step, model)[0, 0, 0]
        for index, band in enumerate(bands):
            known, sides, corners = (context[0, *step, index] for context in contexts)
            terms = f"1024 * {a} // {b} + {c} * {known} + {d} * {sides} + {e} * {corners}"
            score = 1024 * a // b + c * known + d * sides + e * corners
            assert get_bucket(score) == buckets[index]
            yield f"| `{step}` | {band} | `{terms}` | {score} | {buckets[index]} |"


def format_page() -> str:
    """Return the text of spec/example.md."""
    data, lines, offset = create_example_file(), [], 0
    for byte_count, annotation in ANNOTATIONS:
        lines.append(f"{offset:3}  {data[offset : offset + byte_count].hex(' '):30} {annotation}")
        offset += byte_count
    assert offset == len(data)
    return PAGE_TEMPLATE.format(
        dump="\n".join(lines),
        scores="\n".join(_format_score_rows(data)),
        views=np.asarray(lfnf.open(data))[0, ..., 0].tolist(),
    )
