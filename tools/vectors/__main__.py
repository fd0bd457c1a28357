"""Add the vectors that the manifest lacks, with the reference decoder's output. None is changed.

examples:
  python -m tools.vectors
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence

from lfnf.cli.parser import CommandParser
from lfnf.conformance.cases import read_manifest
from lfnf.errors import LfnfError
from tools.vectors import (
    block_rules,
    container_rules,
    entropy,
    example,
    header_rules,
    invalid,
    levels,
    manifest,
    operands,
    prefixes,
    program_rules,
    valid,
)

TOPICS = (
    valid,
    invalid,
    container_rules,
    header_rules,
    program_rules,
    block_rules,
    entropy,
    prefixes,
    operands,
    levels,
)


def add_vectors(args: argparse.Namespace) -> None:
    """Write each missing vector, then the manifest, the digests and spec/example.md."""
    vectors, entries = [v for topic in TOPICS for v in topic.get_vectors()], read_manifest()
    [(name, count)] = Counter(vector.name for vector in vectors).most_common(1)
    if count > 1:
        raise LfnfError(f"{count} vectors have the name {name}")
    missing_vectors = [vector for vector in vectors if vector.name not in entries]
    manifest.append_entries(entries, {v.name: manifest.write_vector(v) for v in missing_vectors})
    (manifest.SPEC_DIRECTORY / "example.md").write_text(example.format_page(), "ascii")


def main(argv: Sequence[str] | None = None) -> int:
    return CommandParser("tools.vectors", *__doc__.split("examples:")).run_command(
        add_vectors, argv
    )


if __name__ == "__main__":
    sys.exit(main())
