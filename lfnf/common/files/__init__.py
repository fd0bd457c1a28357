"""Writing outputs atomically, without replacing an input or a file that `force` does not cover."""

from lfnf.common.files.failures import name_file_in_errors, preallocate_file, translate_write_errors
from lfnf.common.files.inputs import InputFiles
from lfnf.common.files.paths import (
    StrPath,
    check_local_path,
    check_suffix,
    get_display_name,
    get_sidecar_path,
    is_directory_path,
)
from lfnf.common.files.publication import (
    check_writable,
    create_directory_files,
    create_file,
    create_files,
)

__all__ = [
    "InputFiles",
    "StrPath",
    "check_local_path",
    "check_suffix",
    "check_writable",
    "create_directory_files",
    "create_file",
    "create_files",
    "get_display_name",
    "get_sidecar_path",
    "is_directory_path",
    "name_file_in_errors",
    "preallocate_file",
    "translate_write_errors",
]
