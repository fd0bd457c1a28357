"""Choosing the fura model's size, training it, and selecting a file for each rate."""

from collections.abc import Sequence
from dataclasses import replace

from lfnf.common.progress import ProgressTracker
from lfnf.container.limits import Limits
from lfnf.encoder.fura.architecture import Architecture, create_embeddings
from lfnf.encoder.network import compression
from lfnf.encoder.network.bit_allocation import Candidate
from lfnf.encoder.network.compression import TARGET_STEP_COUNT
from lfnf.encoder.network.training import RAY_BATCH_SIZE, NetworkTrainer
from lfnf.encoder.network.weight_sharing import WeightSharing
from lfnf.encoder.settings import Effort, EncoderSettings, FuraSettings, Point
from lfnf.encoder.training.rate_target import (
    EncodeResult,
    RateTarget,
    create_targets,
)
from lfnf.encoder.training.training_views import TrainingViews
from lfnf.errors import LimitError

DEFAULT_DEPTH = 4
DEFAULT_BITS_PER_WEIGHT = 4.5  # after Huffman coding
WIDTHS = range(4, 513, 2)


def _choose_width(
    views: TrainingViews, fura: FuraSettings, effort: Effort, target: RateTarget, depth: int
) -> int:
    """Return the largest width that the effort can train and that fits the byte budget."""
    bits = max(fura.bits, default=DEFAULT_BITS_PER_WEIGHT)
    byte_budget = views.fitted_ray_count / 2 if target.max_bytes is None else target.max_bytes

    def is_feasible(width: int) -> bool:
        architecture = Architecture(views.shape, create_embeddings(views.shape), width, depth)
        weight_bytes = architecture.weight_count * bits / 8
        byte_count = 500 + weight_bytes + 3 * width * depth + 2.5 * (depth + 1) * 2**bits
        multiply_adds = architecture.training_multiply_adds * RAY_BATCH_SIZE * TARGET_STEP_COUNT
        return byte_count <= byte_budget and multiply_adds <= effort.network_multiply_adds

    return max(filter(is_feasible, WIDTHS), default=WIDTHS[0])


def _list_architectures(
    views: TrainingViews, fura: FuraSettings, effort: Effort, targets: Sequence[RateTarget]
) -> list[Architecture]:
    architectures = dict.fromkeys(
        Architecture(views.shape, create_embeddings(views.shape), width, depth)
        for depth in fura.depth or [DEFAULT_DEPTH]
        for width in fura.width or [_choose_width(views, fura, effort, t, depth) for t in targets]
    )
    weight_count = max(architecture.weight_count for architecture in architectures)
    if weight_count > 0.9 * Limits().work:
        raise LimitError(f"a network of {weight_count:,} weights exceeds the decoder's limits")
    return list(architectures)


def create_point(architecture: Architecture, candidate: Candidate) -> Point:
    psnr = candidate.measurement.quality.psnr_ycbcr
    return Point(architecture.width, architecture.depth, candidate.bits, len(candidate.data), psnr)


def _compute_slope(low: Point, high: Point) -> float:
    return (high.psnr_ycbcr - low.psnr_ycbcr) / (high.bytes - low.bytes)


def compute_hull(points: Sequence[Point]) -> tuple[Point, ...]:
    """Return the upper convex hull of quality over size."""
    hull: list[Point] = []
    for point in sorted(points, key=lambda point: (point.bytes, -point.psnr_ycbcr)):
        if hull and point.psnr_ycbcr <= hull[-1].psnr_ycbcr:
            continue
        while len(hull) > 1 and _compute_slope(*hull[-2:]) <= _compute_slope(hull[-1], point):
            hull.pop()
        hull.append(point)
    return tuple(hull)


def encode_views(
    trainer: NetworkTrainer,
    settings: EncoderSettings,
    fura: FuraSettings,
    progress: ProgressTracker,
) -> list[EncodeResult]:
    """Return a result for each rate value. Raises `TargetError` if a strict target is missed."""
    views, effort = trainer.views, settings.effort
    targets = list(create_targets(settings, views.shape).values())
    plans = {
        each: compression.plan_steps(views.shape, each.training_multiply_adds, fura, effort)
        for each in _list_architectures(views, fura, effort, targets)
    }
    unit_counts = {
        each: training_steps + compression.count_work(views, settings, tuning_steps)
        for each, (training_steps, tuning_steps) in plans.items()
    }
    weights = {each: count * each.training_multiply_adds for each, count in unit_counts.items()}
    amount_per_weight = progress.remaining / sum(weights.values())

    candidates: list[Candidate] = []
    points: list[Point] = []
    for architecture, (training_steps, tuning_steps) in plans.items():
        amount = int(amount_per_weight * weights[architecture])
        with progress.create_child(amount, unit_counts[architecture]) as child:
            tensors = architecture.create_initial_tensors(settings.seed)
            model = architecture.create_model(tensors, views.device)
            sharing = WeightSharing(trainer, trainer.train_model(model, training_steps, child))
            files = compression.encode_candidates(sharing, settings, tuning_steps, child)
        candidates += files
        points += [create_point(architecture, candidate) for candidate in files]
    results = compression.select_results(candidates, settings, views.shape)
    return [replace(result, hull=compute_hull(points)) for result in results]
