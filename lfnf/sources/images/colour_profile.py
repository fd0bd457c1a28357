"""The `colour_profile` metadata: an ICC profile, or PNG's sRGB, gamma and chromaticity chunks."""

import base64
import struct
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lfnf.errors import ArgumentError
from lfnf.sources.images.png import PngChunk
from lfnf.sources.source import Meta

_PROFILE_KEY = "colour_profile"  # in a source's `meta`
_PNG_FIXED_POINT_SCALE = 100_000  # of the values in gAMA and cHRM


def extract_profile(image_info: Mapping[Any, Any]) -> Meta:
    """Return the JSON-compatible colour profile in Pillow's `info`; empty if it has none."""
    profile = {name: image_info[name] for name in ("srgb", "gamma") if name in image_info}
    if "chromaticity" in image_info:
        profile["chromaticity"] = list(image_info["chromaticity"])
    if isinstance(icc_profile := image_info.get("icc_profile"), bytes) and icc_profile:
        profile["icc"] = base64.b64encode(icc_profile).decode()
    return profile


def create_profile_meta(profile: Meta) -> Meta:
    """Return metadata that holds `profile`, or nothing if `profile` is empty."""
    return {_PROFILE_KEY: profile} if profile else {}


def omit_profile(meta: Meta) -> Meta:
    """Return a copy of `meta` without its colour profile."""
    return {key: value for key, value in meta.items() if key != _PROFILE_KEY}


def encode_profile(meta: Meta) -> tuple[bytes | None, list[PngChunk]]:
    """Return the ICC profile in `meta` or None, and the PNG chunks for its colour profile.

    Raises `ArgumentError` if the profile is malformed.
    """
    profile = meta.get(_PROFILE_KEY, {})
    try:
        if icc_profile := base64.b64decode(profile.get("icc", "")):
            return icc_profile, [(b"iCCP", b"ICC profile\0\0" + zlib.compress(icc_profile))]
        chunks = [(b"sRGB", bytes([profile["srgb"]]))] if "srgb" in profile else []
        for chunk_type, name in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
            if name in profile:
                values = np.ravel(profile[name]).tolist()
                integers = [round(_PNG_FIXED_POINT_SCALE * value) for value in values]
                chunks.append((chunk_type, struct.pack(f">{len(integers)}I", *integers)))
    except (AttributeError, TypeError, ValueError, OverflowError, struct.error) as error:
        raise ArgumentError(f"the metadata's {_PROFILE_KEY} is malformed: {error}") from error
    return None, chunks
