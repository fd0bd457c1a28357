"""The key of checkpoints and `.done` files: a digest of a source and of the public options."""

import hashlib
import json
from collections.abc import Iterator

import numpy as np

from lfnf.common.array_types import Array
from lfnf.encoder.settings import EncoderSettings, get_public_options
from lfnf.sources import Source


class PackKey:
    """The digest is complete once `read_views` has been exhausted."""

    def __init__(self, source: Source, settings: EncoderSettings) -> None:
        description = {
            "shape": source.shape,
            "bit_depth": source.bit_depth,
            "meta": json.loads(json.dumps(source.meta)),  # its keys become strings, which sort
            "options": get_public_options(settings),
        }
        self._source = source
        self._hash = hashlib.sha256(json.dumps(description, sort_keys=True).encode())

    def read_views(self) -> Iterator[Array]:
        """Yield each view as a contiguous array, and add it to the digest."""
        for view in map(np.ascontiguousarray, self._source.iterate_views()):
            self._hash.update(view.data)
            yield view

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()


def compute_pack_key(source: Source, settings: EncoderSettings) -> str:
    key = PackKey(source, settings)
    for _ in key.read_views():
        pass
    return key.digest
