"""Running a sequence of stages with progress, resuming after the last one that was saved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import GenericAlias
from typing import Any

from lfnf.common.progress import ProgressTracker
from lfnf.encoder.allocator import trim_heap
from lfnf.encoder.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class Stage[T]:
    run: Callable[[T, ProgressTracker], T]  # from the previous stage's value to a new one
    unit_count: int  # the steps or views that it is expected to report
    unit_weight: int  # the relative time of each

    @property
    def weight(self) -> int:
        return self.unit_count * self.unit_weight


@dataclass(frozen=True)
class StageCheckpoint[T]:
    """The entry of a checkpoint that holds the latest value of a sequence of stages."""

    checkpoint: Checkpoint
    name: str
    value_type: type[T]

    @property
    def _entry_type(self) -> Any:
        return GenericAlias(tuple, (int, self.value_type))

    def load_value(self) -> tuple[int, T] | None:
        """Return the number of completed stages, and the value of the last."""
        return self.checkpoint.load_entry(self.name, self._entry_type)

    def store_value(self, stage_count: int, value: T) -> None:
        self.checkpoint.store_entry(self.name, (stage_count, value), self._entry_type)


def run_stages[T](
    stages: Sequence[Stage[T]], initial: T, entry: StageCheckpoint[T], progress: ProgressTracker
) -> T:
    """Return the value of the last stage. `progress` advances by the weight of each."""
    completed_count, value = entry.load_value() or (0, initial)
    for index, stage in enumerate(stages):
        with progress.create_child(stage.weight, stage.unit_count) as stage_progress:
            if index >= completed_count:
                value = stage.run(value, stage_progress)
                entry.store_value(index + 1, value)
                trim_heap()
    return value
