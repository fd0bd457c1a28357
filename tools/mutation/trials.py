"""Runs of a mutant of the reference decoder, which fail where `lfnf-conform` would fail it."""

import hashlib
import mmap
import os
import resource
import signal
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, groupby
from types import ModuleType

import numpy as np

from lfnf.cli.conform import VECTOR_TIMEOUT_SECONDS
from lfnf.conformance.cases import Case
from lfnf.conformance.decoders import DecoderOutput, DecoderStatus
from lfnf.conformance.evaluation import passes_case
from lfnf.errors import LfnfError
from tools.mutation.infection import InfectionProbe
from tools.mutation.mutants import MutableModule, Mutant

MAX_DATA_BYTES = 2 << 30  # of a mutant's process


@dataclass(frozen=True)
class Trial:
    """The cases that share one input."""

    cases: Sequence[Case]
    digest: str  # of everything that decides its result
    seconds: float  # that the unmutated decoder takes


def group_cases(cases: Iterable[Case]) -> list[list[Case]]:
    """Return the runs of consecutive `cases` that share one input, which is decoded once."""
    groups = groupby(cases, lambda case: (case.data, case.request.get("partial")))
    return [list(group) for _, group in groups]


def passes_cases(decoder: ModuleType, cases: Sequence[Case]) -> bool:
    """Return whether `decoder` passes `cases`, which share one input, when it claims their level.

    Any exception but `decoder.Invalid` propagates; it is a failure too.
    """
    try:
        decoded = decoder.decode(cases[0].data, cases[0].request.get("partial", False))
    except decoder.Invalid:
        return cases[0].expected is None
    if cases[0].expected is None or decoded.level > cases[0].level:
        return False
    outputs = (decoder.render_request(decoded, case.request) for case in cases)
    return all(
        passes_case(case, DecoderOutput(DecoderStatus.DECODED, pixels))
        for case, pixels in zip(cases, outputs, strict=True)
    )


def _require_pass(decoder: ModuleType, cases: Sequence[Case]) -> None:
    if not passes_cases(decoder, cases):
        raise LfnfError(f"the unmutated decoder fails the case {cases[0].name}")


def _compute_digest(cases: Sequence[Case]) -> str:
    digest = hashlib.sha256(cases[0].data)
    for case in cases:
        digest.update(repr((case.request, case.level, case.expected is None)).encode())
        digest.update(b"" if case.expected is None else case.expected.tobytes())
    return digest.hexdigest()[:12]


def create_trials(module: MutableModule, cases: Iterable[Case]) -> list[Trial]:
    """Run the unmutated `module` on `cases`, and return their trials from the cheapest."""
    decoder, trials = module.load(), []
    for trial_cases in group_cases(cases):
        start = time.process_time()
        _require_pass(decoder, trial_cases)
        trials.append(Trial(trial_cases, _compute_digest(trial_cases), time.process_time() - start))
    return sorted(trials, key=lambda trial: trial.seconds)


def _create_shared_array(length: int) -> np.ndarray:
    """Return zeros whose memory a child process shares."""
    return np.frombuffer(mmap.mmap(-1, 4 * length), np.int32)


def _restart_timer() -> None:
    signal.setitimer(signal.ITIMER_PROF, VECTOR_TIMEOUT_SECONDS)  # of CPU time


def _run_in_child(function: Callable[[], bool]) -> int:
    """Return the exit status of a child process, which is 0 only if `function` returns true.

    Mutated code may loop or exhaust the memory, so the child has limits on both.
    """
    if (process_id := os.fork()) == 0:
        has_succeeded = False
        try:
            warnings.simplefilter("ignore")
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))
            _restart_timer()
            has_succeeded = function()
        finally:
            os._exit(0 if has_succeeded else 1)
    return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])


def find_infected_keys(
    module: MutableModule, mutants: Sequence[Mutant], trials: Iterable[Trial]
) -> Iterator[set[str]]:
    """Yield, for each of `trials`, the keys of those of `mutants` that may fail it."""
    keys, flags = [mutant.key for mutant in mutants], _create_shared_array(len(mutants) + 1)
    with warnings.catch_warnings(action="ignore"):
        probe = InfectionProbe(module, mutants)

    def probe_trial(trial: Trial) -> bool:
        _require_pass(probe.decoder, trial.cases)
        flags[:-1] = [key in probe.infected_keys for key in keys]
        return True

    for trial in trials:
        flags[:] = True  # which remains if the probe exceeds a limit
        _run_in_child(partial(probe_trial, trial))
        yield set(compress(keys, flags))


def find_killer(
    module: MutableModule, mutant: Mutant, trials: Sequence[Trial]
) -> tuple[Trial, bool] | None:
    """Return the first of `trials` that `mutant` fails, and whether by a timeout; or None."""
    trial_index = _create_shared_array(1)

    def passes_trials() -> bool:
        decoder = module.load(mutant)
        for trial_index[0], trial in enumerate(trials):
            _restart_timer()
            if not passes_cases(decoder, trial.cases):
                return False
        return True

    if trials and (exit_status := _run_in_child(passes_trials)):
        return trials[trial_index[0]], exit_status == -signal.SIGPROF
    return None
