"""Finding the mixtures that a program samples.

A mixture is the weighted sum of a tensor's planes for one view. Several `Sample` operations may
read the same mixture at different displacements, and it is then computed once.
"""

from collections.abc import Mapping
from dataclasses import replace

from lfnf.program.graph import Program
from lfnf.program.ops import Sample, ValueIndex

# For each mixture key, in program order: an operation with the largest reach of those that read it.
Mixtures = Mapping[Sample, Sample]


def get_mixture_key(op: Sample) -> Sample:
    """Return a value that is equal for all operations that sample the same mixture as `op`."""
    return replace(op, displacement=None, reach=(0, 0))


def find_mixtures(program: Program, value_index: ValueIndex) -> Mixtures:
    """Return the mixtures that the value at `value_index` depends on."""
    mixtures: dict[Sample, Sample] = {}
    for op in program.get_sample_ops(value_index):
        key = get_mixture_key(op)
        reach = mixtures.get(key, op).reach
        mixtures[key] = replace(key, reach=(max(op.reach[0], reach[0]), max(op.reach[1], reach[1])))
    return mixtures


def find_displacement_sources(program: Program, value_index: ValueIndex) -> dict[Sample, Sample]:
    """Map a mixture's key to that of the one unfiltered mixture that displaces it, if there is one.

    The range of that mixture's samples bounds the displacement far more tightly than `reach` does.
    """
    sources: dict[Sample, set[Sample | None]] = {}
    for op in program.get_sample_ops(value_index):
        source = None if op.displacement is None else program.ops[op.displacement]
        key = get_mixture_key(source) if isinstance(source, Sample) and not source.taps else None
        sources.setdefault(get_mixture_key(op), set()).add(key)
    return {
        key: source_key
        for key, (source_key, *other_keys) in sources.items()
        if source_key is not None and not other_keys
    }
