"""Saving the values of a pack's stages, so that an interrupted pack resumes."""

import pickle
import time
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from lfnf.common import files
from lfnf.errors import AccessError

SAVE_INTERVAL_SECONDS = 10.0
FAST_SAVE_SECONDS = 0.3  # where saving takes longer, the interval grows in proportion


def _get_classes(annotation: Any) -> list[type]:
    """Return the dataclasses and enumerations that `annotation` names, in order."""
    annotation = getattr(annotation, "__value__", annotation)  # of a type alias
    if isinstance(annotation, type) and (is_dataclass(annotation) or issubclass(annotation, Enum)):
        return [annotation]
    return [cls for argument in get_args(annotation) for cls in _get_classes(argument)]


def _serialise_value(value: Any, classes: list[type]) -> Any:
    """Return `value` as tensors and built-in types, which load without running code.

    A class is stored as its index in `classes`, and its fields by position, so no name is stored.
    """
    if is_dataclass(value):
        members = [
            _serialise_value(getattr(value, field.name), _get_classes(field.type))
            for field in fields(value)
        ]
        return {"dataclass": (classes.index(type(value)), members)}
    match value:
        case Enum():
            return {"enum": (classes.index(type(value)), value.value)}
        case np.ndarray():
            return {"array": torch.tensor(value)}
        case np.generic():
            return value.item()
        case dict():
            return {"dict": _serialise_value(list(value.items()), classes)}
        case list() | tuple():
            return type(value)(_serialise_value(item, classes) for item in value)
    return value


def _deserialise_value(data: Any, classes: list[type]) -> Any:
    match data:
        case {"dataclass": (index, members)}:
            pairs = zip(members, fields(classes[index]), strict=True)
            return classes[index](
                *(_deserialise_value(member, _get_classes(field.type)) for member, field in pairs)
            )
        case {"enum": (index, value)}:
            return classes[index](value)
        case {"array": tensor}:
            return tensor.cpu().numpy()
        case {"dict": items}:
            return dict(_deserialise_value(items, classes))
        case list() | tuple():
            return type(data)(_deserialise_value(item, classes) for item in data)
    return data


class Checkpoint:
    """One file of named entries, each the latest value of a part of the pack.

    `key` identifies the source's content and the options. A file with
    another key, or one that cannot be read, is ignored.
    """

    def __init__(self, path: Path, key: str, device: torch.device) -> None:
        self._path = path
        self._key = key
        self._entries: dict[str, Any] = {}
        self._last_save_time = time.monotonic()
        self._save_seconds = 0.0
        load_errors = OSError, RuntimeError, ValueError, TypeError, LookupError, EOFError
        with suppress(*load_errors, pickle.UnpicklingError):
            stored_key, entries = torch.load(path, device, weights_only=True)
            self._entries = entries if stored_key == self._key else {}

    @property
    def is_save_due(self) -> bool:
        interval = SAVE_INTERVAL_SECONDS * max(self._save_seconds / FAST_SAVE_SECONDS, 1)
        return time.monotonic() - self._last_save_time >= interval

    def load_entry[T](self, name: str, value_type: type[T]) -> T | None:
        """Return the entry, or None if it is absent or has another structure."""
        try:
            value: T = _deserialise_value(self._entries[name], _get_classes(value_type))
        except LookupError, ValueError:
            return None
        return value

    def store_entry[T](self, name: str, value: T, value_type: type[T]) -> None:
        """Set the entry, and write the file if a save is due. Tensors are not copied."""
        self._entries[name] = _serialise_value(value, _get_classes(value_type))
        if self.is_save_due:
            self._write_file()

    def discard_entry(self, name: str) -> None:
        self._entries.pop(name, None)

    def _write_file(self) -> None:
        start_time = time.monotonic()
        with (
            suppress(AccessError, RuntimeError),  # a disk too full for this may hold the output
            files.create_file(self._path, force=True) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            torch.save((self._key, self._entries), file)
        self._last_save_time = time.monotonic()
        self._save_seconds = self._last_save_time - start_time
