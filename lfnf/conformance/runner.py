"""Execution of conformance cases."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from lfnf.common import files
from lfnf.conformance import failure_files
from lfnf.conformance.cases import Case
from lfnf.conformance.decoders import INPUT_NAME, REQUEST_NAME, Decoder, DecoderOutput
from lfnf.conformance.evaluation import CaseResult, evaluate_case


def run_cases(
    cases: Iterable[Case],
    decoder: Decoder,
    decoder_level: int,
    job_count: int = 1,
    failure_directory: Path | None = None,
    inspect_output: Callable[[Case, DecoderOutput, CaseResult], None] | None = None,
) -> Iterator[CaseResult]:
    """Run `cases` on `decoder`, which claims `decoder_level`, and yield the results in order.

    `job_count` cases run at once. The files of those that fail are saved in `failure_directory`.
    `inspect_output` is called for each run, while its pixels, which may map a file, are valid.
    """

    def run_case(case: Case) -> CaseResult:
        if case.request and not decoder.accepts_requests:
            return CaseResult(case.name, case.description, "skip", "the command has no {request}")
        with tempfile.TemporaryDirectory(prefix="lfnf-", ignore_cleanup_errors=True) as name:
            # The decoder gets a copy, so it can neither read the case's name nor modify the file.
            with files.translate_write_errors(run_directory := Path(name)):
                (run_directory / INPUT_NAME).write_bytes(case.data)
                (run_directory / REQUEST_NAME).write_text(json.dumps(case.request))
            output = decoder.decode_file(run_directory, case.request)
            result = evaluate_case(case, output, decoder_level)
            if inspect_output:
                inspect_output(case, output, result)
            if result.status != "fail":
                return result
            result = replace(result, log=output.log)
            if failure_directory:
                case_directory = failure_files.get_case_directory(failure_directory, case)
                failure_files.save_files(case, run_directory, case_directory)
                command = decoder.format_command(case.name, case_directory)
                result = replace(result, directory=str(case_directory), command=command)
            return result

    if job_count == 1:  # in the main thread, an interrupt also ends a long evaluation
        yield from map(run_case, cases)
        return
    with ThreadPoolExecutor(job_count) as pool:
        try:
            yield from pool.map(run_case, cases, buffersize=2 * job_count)
        except BaseException:
            decoder.cancel_runs()  # or the pool would wait for their timeouts
            raise
