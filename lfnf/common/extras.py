"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from lfnf.errors import MissingExtraError


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a failed import in the block to a `MissingExtraError`.

    Its message names `purpose`, the missing module, and the `extra` that installs it.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, from lfnf's extra '{extra}': "
            f'run pip install ".[{extra}]" in the lfnf source directory'
        ) from error
