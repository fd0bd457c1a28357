"""What tracing needs of a user's network, in any format."""

from typing import Protocol

from torch import Tensor

from lfnf.encoder.importers.tracing.dispatch import Dispatcher
from lfnf.errors import SourceError

MAX_FILE_BYTES = 1 << 29  # four times the floats that the decoder's default limits allow


class UntracedNetwork(Protocol):
    ray_count: int | None  # that its operations take at a time, unless they take any number

    def run_operations(self, dispatcher: Dispatcher, rays: Tensor) -> Tensor:
        """Return the output for (n, 4) `rays`, which may be symbols."""

    def compute_colours(self, rays: Tensor) -> Tensor:
        """Return the output for float32 `rays`, without the tracer."""


def create_layer_error(operation: str, path: str, class_name: str, cause: Exception) -> SourceError:
    layer = f"{path} ({class_name})" if path and class_name else path or class_name or "the network"
    reason = f": {cause}" if str(cause) else ""
    return SourceError(f"the operation {operation} in {layer} is not supported{reason}")


def check_signature(input_count: int, output_count: int) -> None:
    if (input_count, output_count) != (1, 1):
        raise SourceError(
            f"the network has {input_count} inputs and {output_count} outputs; it needs one of each"
        )
