"""The files of failed cases, which `lfnf-conform --keep` saves."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lfnf.common import files
from lfnf.conformance.cases import Case
from lfnf.conformance.decoders import INPUT_NAME, LOG_NAME, OUTPUT_NAME, REQUEST_NAME
from lfnf.errors import AccessError

EXPECTED_NAME = "expected.npy"
FILE_NAMES = (INPUT_NAME, REQUEST_NAME, EXPECTED_NAME, OUTPUT_NAME, LOG_NAME)


def get_case_directory(failure_directory: Path, case: Case) -> Path:
    """Return the absolute directory of the files of `case`. Windows allows no colon in a name."""
    return failure_directory.absolute() / case.name.replace(":", "_")


def prepare_directory(
    failure_directory: Path, cases: Iterable[Case], input_files: files.InputFiles, force: bool
) -> None:
    """Create `failure_directory`. Raises now the `AccessError` that saving any of `cases` would."""
    for case in cases:
        directory = get_case_directory(failure_directory, case)
        input_files.check_outputs([directory, *(directory / name for name in FILE_NAMES)])
        if os.path.lexists(directory) and not force:
            raise AccessError(f"{directory} exists; --force replaces its files")
    with files.translate_write_errors(failure_directory):
        failure_directory.mkdir(exist_ok=True)
    files.check_writable(failure_directory / LOG_NAME, force=True)


def _write_expected(path: Path, case: Case) -> None:
    """Write one view at a time, since a user's light field may not fit in memory."""
    assert case.expected is not None
    with path.open("wb") as file:
        header = {"descr": case.expected.dtype.str, "fortran_order": False}
        np.lib.format.write_array_header_1_0(file, header | {"shape": case.expected.shape})
        for view_index in np.ndindex(case.expected.shape[:-3]):
            file.write(case.expected[view_index].tobytes())


def save_files(case: Case, run_directory: Path, case_directory: Path) -> None:
    """Save the inputs of `case`, and what the decoder wrote in `run_directory`."""
    written_names = [name for name in (OUTPUT_NAME, LOG_NAME) if (run_directory / name).is_file()]
    names = [INPUT_NAME, REQUEST_NAME, *written_names]
    if case.expected is not None:
        names.append(EXPECTED_NAME)
    with files.create_directory_files(case_directory, names, force=True) as staging_directory:
        (staging_directory / INPUT_NAME).write_bytes(case.data)
        (staging_directory / REQUEST_NAME).write_text(json.dumps(case.request))
        if case.expected is not None:
            _write_expected(staging_directory / EXPECTED_NAME, case)
        for name in written_names:
            shutil.copyfile(run_directory / name, staging_directory / name)
    with files.translate_write_errors(case_directory):
        for name in set(FILE_NAMES).difference(names):  # of an earlier run
            (case_directory / name).unlink(missing_ok=True)
