"""Running the jobs of a batch on a Dask cluster."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lfnf import batch
from lfnf.common.extras import require_extra
from lfnf.common.urls import is_url, redact_url, redact_urls
from lfnf.encoder import allocator
from lfnf.errors import AccessError

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 15  # for reaching the scheduler


def resolve_paths(job: batch.Job) -> batch.Job:
    """Return `job` with absolute paths, as a worker has another working directory."""
    settings = job.request.settings
    if fura := settings.fura:
        paths: dict[str, Any] = {
            name: str(Path(x).absolute()) for name, x in fura.file_paths.items()
        }
        settings = replace(settings, fura=replace(fura, **paths))
    source = job.source if is_url(job.source) else str(Path(job.source).absolute())
    return batch.Job(source, job.output_path.absolute(), replace(job.request, settings=settings))


def get_pack_thread_count(
    core_count: int, worker_address: str, task_slots: Mapping[str, int], job_count: int
) -> int:
    """Return each pack's part of the `core_count` cores on the host of `worker_address`.

    `task_slots` maps the address of each worker to the number of tasks that it runs concurrently.
    `job_count` is the size of the batch, which bounds the number of concurrent packs.
    """
    from distributed.comm.addressing import get_address_host

    host = get_address_host(worker_address)
    slot_count = sum(n for address, n in task_slots.items() if get_address_host(address) == host)
    return max(core_count // max(min(slot_count, job_count), 1), 1)


def _run_on_worker(job: batch.Job, job_count: int) -> batch.JobResult:
    import distributed
    from dask.system import CPU_COUNT

    # Dask's nanny sets the variable to 1 unless it is set, so any other value is the user's.
    if os.environ.get("OMP_NUM_THREADS", "1") == "1":
        allocator.enable_huge_pages()
        allocator.shorten_spin_waits()
        with require_extra("encode", "packing"):
            from lfnf.encoder.threads import set_thread_count
        address, task_slots = distributed.get_worker().address, distributed.get_client().nthreads()
        set_thread_count(get_pack_thread_count(CPU_COUNT, address, task_slots, job_count))
    return batch.run_job(job)


def run_jobs(jobs: Sequence[batch.Job], address: str) -> Iterator[batch.JobResult]:
    """Submit `jobs` to the scheduler at `address`, and yield their results as they finish.

    The workers must see the same files at the same paths. Dask gives a lost worker's job to
    another, which resumes from the checkpoint. Raises `AccessError` if the scheduler cannot be
    reached, and `MissingExtraError` without the `cluster` extra.
    """
    with require_extra("cluster", "--scheduler"):
        import distributed

    try:
        client: Any = distributed.Client(
            address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except (OSError, ValueError) as error:
        message = f"cannot reach a Dask scheduler at {redact_url(address)}: {error}"
        raise AccessError(redact_urls(message)) from error
    logger.debug("submitting %d jobs to %s", len(jobs), redact_url(address))
    with client:
        futures = {
            client.submit(_run_on_worker, resolve_paths(job), len(jobs), pure=False): job
            for job in jobs
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except distributed.KilledWorker:
                cause = "every worker that ran it died; check their memory and --memory-limit"
                result = batch.JobResult("", error=cause)
            except Exception as error:  # whatever a worker raised
                result = batch.JobResult("", error=f"the cluster could not pack it: {error!r}")
            yield replace(result, source=futures[future].source)
