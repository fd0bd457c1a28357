"""The titles of the specification's rules for the blocks of a tile."""

from enum import StrEnum


class BlockRule(StrEnum):
    COUNTS = "a block counts each of its streams"
    INTEGER_SIZE = "integers have at most 32 bits"
    STREAM_LENGTH = "a stream lies within its block"
    WHOLE_WORDS = "a stream holds whole code words"
    BLOCK_END = "a block ends with its last field"
    MAGNITUDE = "a magnitude is at most 2^24"
    PLANES_IN_USE = "a block uses no more planes than its tensor has"
    RUN_END = "a run ends within its tile"
    POSITION = "a coefficient lies within its tile"
    UNIQUENESS = "no coefficient is coded twice"
    NEW_MAGNITUDE = "a new magnitude is less than the ratio of the divisors"
    DIGIT_COUNT = "a block has a digit for each earlier coefficient"
    DIGIT = "a digit is less than the ratio of the divisors"
