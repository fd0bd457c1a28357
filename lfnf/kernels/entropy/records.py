"""The arguments and the results of the entropy kernel."""

from typing import NamedTuple

from lfnf.coding.rules import BlockRule
from lfnf.kernels.emitter.control import require
from lfnf.kernels.emitter.values import Value

RULES_BY_STATUS = dict(enumerate(BlockRule, 1))
_STATUSES_BY_RULE = {rule: status for status, rule in RULES_BY_STATUS.items()}
BLOCK_PADDING_BYTES = 8  # after a block, so that a 64-bit load at its last byte is within bounds


class TileRecord[T](NamedTuple):
    """A tile to decode. A `PassRecord` for each pass follows it."""

    height: T
    width: T
    level_count: T
    has_low_band: T
    rank: T
    pass_count: T
    divisor: T  # of the last of those passes


class ModelRecord[T](NamedTuple):
    """The tables of an entropy model."""

    class_count: T
    min_classified_score: T  # the lowest score whose class is not 0
    class_table_address: T  # uint8, by score
    class_table_length: T
    word_lengths_address: T  # uint8, by stream and then by symbol
    word_lengths_length: T


class PassRecord[T](NamedTuple):
    """One block of a tile. The `ModelRecord` of its pass follows it."""

    block_start: T  # in the kernel's `data`
    block_bytes: T
    ratio: T  # the previous pass's divisor over this one's; 1 in the first pass


def require_rule(condition: Value, rule: BlockRule) -> None:
    """Return the status of `rule` from the kernel unless `condition` is true."""
    require(condition, _STATUSES_BY_RULE[rule])


def get_row_index[T: (int, Value)](tile_height: T, level: T) -> T:
    """Return the index of the first row of `level` in a packed tile.

    A packed tile is an int32 array. It begins with the index of each row's first coefficient, from
    the finest level to the coarsest. Coefficients follow in ascending order of row and of x, each
    as `plane << 16 | x` and a float32. A row and an x count the samples of their own level.
    """
    return 2 * tile_height - (2 * tile_height >> level) + level
