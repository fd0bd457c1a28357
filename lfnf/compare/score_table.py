"""The rate-distortion table of `lfnf-score --csv`: one record for each test."""

from collections.abc import Sequence
from dataclasses import dataclass

from lfnf.compare.columns import COMPONENT_TITLES, format_column_name
from lfnf.compare.csv_writer import Record, encode_table
from lfnf.metrics.access import AccessFractions
from lfnf.metrics.scores import POOLING_METHODS, Scores, iterate_profiles

_OPTIONAL_COLUMNS = ("codec", "psnr_alpha")  # omitted if no test has a value


@dataclass(frozen=True)
class Rate:
    """The size of a test's coded form."""

    byte_count: int
    pixel_count: int  # of all the views that those bytes code
    access: AccessFractions | None = None  # of a .lfnf file


def describe_rate(rate: Rate | None) -> dict[str, float | None]:
    """Return the columns of `rate`, with None for what is unknown."""
    access = rate.access if rate else None
    return {
        "bytes": rate.byte_count if rate else None,
        "bpp": 8 * rate.byte_count / rate.pixel_count if rate else None,
        "max_view_fraction": access.view if access else None,
        "max_pixel_fraction": access.pixel if access else None,
    }


def create_score_record(labels: Record, scores: Scores) -> Record:
    """Return `labels` and then `scores`. The metrics' means precede the other poolings."""
    record = dict(labels)
    record |= {name: getattr(scores, name) for name in ("psnr_ycbcr", *COMPONENT_TITLES)}
    for method in POOLING_METHODS:
        for metric_name, slice_type, profile in iterate_profiles(scores):
            record[format_column_name(metric_name, slice_type, method)] = getattr(profile, method)
    record.pop("psnr-ycbcr", None)  # equal to psnr_ycbcr
    return record


def encode_score_table(records: Sequence[Record]) -> bytes:
    """Return the CSV file of `records`, which come from `create_score_record`."""
    columns = [
        column
        for column in dict.fromkeys(column for record in records for column in record)
        if column not in _OPTIONAL_COLUMNS
        or any(record.get(column) is not None for record in records)
    ]
    return encode_table(columns, records)
