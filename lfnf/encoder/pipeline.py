"""The encoder's entry point, which loads the views and dispatches to a model."""

from collections.abc import Iterator
from pathlib import Path

import torch

from lfnf.common.array_types import Array
from lfnf.common.progress import ProgressTracker
from lfnf.encoder.fura import search as fura_search
from lfnf.encoder.importers import signet, user_network
from lfnf.encoder.layered import pipeline as layered_pipeline
from lfnf.encoder.network import compression
from lfnf.encoder.network.float_model import FloatModel
from lfnf.encoder.network.training import NetworkTrainer
from lfnf.encoder.pack_key import PackKey
from lfnf.encoder.settings import EncoderSettings
from lfnf.encoder.training.checkpoint import Checkpoint
from lfnf.encoder.training.devices import select_device
from lfnf.encoder.training.rate_target import EncodeResult
from lfnf.encoder.training.training_views import TrainingViews, load_views
from lfnf.encoder.training.view_store import open_view_store
from lfnf.errors import LimitError, TargetError
from lfnf.sources import Source


def encode_source(
    source: Source, settings: EncoderSettings, checkpoint_path: Path, progress: ProgressTracker
) -> list[EncodeResult]:
    """Return a result for each of `settings.rate_values`.

    The fit resumes from `checkpoint_path`, which the caller removes once the results are stored.
    Raises `TargetError` for a rate that cannot be met, and `LimitError` if memory runs out.
    """
    device = select_device(settings.device)
    key, model = PackKey(source, settings), None
    # Before the views are read, so that an error does not wait for them.
    if settings.fura and settings.fura.network is not None:
        model = user_network.import_network(settings.fura.network, source.shape, device)

    def read_views() -> Iterator[Array]:
        for view in key.read_views():
            progress.advance(0)
            yield view

    with (
        open_view_store(source, read_views(), checkpoint_path.parent) as store,
        torch.enable_grad(),
    ):
        follows_content = settings.rate_mode == "quality" and settings.fura is None
        views = load_views(source, store, device, follows_content)
        checkpoint = Checkpoint(checkpoint_path, key.digest, device)
        try:
            return _encode_views(views, settings, model, checkpoint, progress)
        except TargetError:
            checkpoint_path.unlink(missing_ok=True)
            raise
        except RuntimeError as error:  # on the CPU, torch has no exception type for this
            if not isinstance(error, torch.OutOfMemoryError) and "CPUAllocator" not in str(error):
                raise
            raise LimitError(
                "not enough memory for views of this size; try --scale or --crop"
            ) from error


def _encode_views(
    views: TrainingViews,
    settings: EncoderSettings,
    model: FloatModel | None,
    checkpoint: Checkpoint,
    progress: ProgressTracker,
) -> list[EncodeResult]:
    if settings.fura is None:
        return layered_pipeline.encode_views(views, settings, checkpoint, progress)
    trainer = NetworkTrainer(views, settings.seed, checkpoint)
    if settings.fura.signet:
        model = signet.import_network(Path(settings.fura.signet), views)
    if model is None:
        return fura_search.encode_views(trainer, settings, settings.fura, progress)
    return compression.encode_model(trainer, model, settings, progress)
