"""Zstandard frames that are written field by field, as RFC 8878 defines them."""

import zstandard

BLOCK_HEADER_BYTES = 3
# Values of Window_Descriptor.
WINDOW_1_KIB = b"\x00"
WINDOW_128_KIB = b"\x38"
WINDOW_8_MIB = b"\x68"
WINDOW_9_MIB = b"\x69"  # the next larger one


def create_raw_block(content: bytes, is_last: bool = True) -> bytes:
    return (len(content) << 3 | is_last).to_bytes(BLOCK_HEADER_BYTES, "little") + content


def create_frame(blocks: bytes, flags: int = 0, fields: bytes = WINDOW_128_KIB) -> bytes:
    """Return a frame whose header has the descriptor `flags`, and then `fields`."""
    return zstandard.FRAME_HEADER + bytes([flags]) + fields + blocks


def create_raw_frame(content: bytes) -> bytes:
    """Return a frame that stores `content` uncompressed."""
    return create_frame(create_raw_block(content))


def create_padded_frame(content: bytes, frame_bytes: int) -> bytes:
    """Return a frame of `frame_bytes` that stores `content`, after as many empty blocks as fit."""
    padding_bytes = frame_bytes - len(create_raw_frame(content))
    block_count, dictionary_id_bytes = divmod(padding_bytes, BLOCK_HEADER_BYTES)
    blocks = create_raw_block(b"", is_last=False) * block_count + create_raw_block(content)
    # A Dictionary_ID of 0 names no dictionary. Its flag is its size, up to 2 bytes.
    return create_frame(blocks, dictionary_id_bytes, WINDOW_128_KIB + bytes(dictionary_id_bytes))


def create_skippable_frame(content: bytes) -> bytes:
    return bytes.fromhex("502a4d18") + len(content).to_bytes(4, "little") + content
