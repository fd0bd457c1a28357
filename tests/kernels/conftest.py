import functools
import platform
from dataclasses import replace

import numpy as np
import pytest

from lfnf.kernels import compiler, library, workspaces

HOST = compiler.get_host_target()
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# By name: a target, and whether this machine can run it. LLVM splits vectors that are too wide.
BUILDS = {
    "sse2": (replace(HOST, cpu="x86-64", features="", lane_count=4, is_checked=True), IS_X86),
    "avx2": (
        replace(HOST, cpu="x86-64-v3", features="", lane_count=8, is_checked=True),
        "+avx2" in HOST.features,
    ),
    "16-lanes": (replace(HOST, lane_count=16, is_checked=True), True),
    "unchecked": (HOST, True),
}
create_library = functools.cache(library.KernelLibrary)


@pytest.fixture(scope="module", params=BUILDS)
def build(request):
    """Select a build. Its workspaces start too small for some files, and full of NaN."""
    target, can_run = BUILDS[request.param]
    if not can_run:
        pytest.skip(f"this CPU cannot run the {request.param} build")
    create_workspace, enter_workspace = workspaces.create_workspace, workspaces.Workspace.__enter__

    def create_poisoned_workspace(length):
        buffer = create_workspace(length)
        buffer.array.fill(np.nan)
        return buffer

    def enter_new_workspace(workspace):
        workspaces._idle_workspaces.clear()
        return enter_workspace(workspace)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "get_library", lambda: create_library(target))
        patch.setattr(workspaces, "INITIAL_LENGTH", 1 << 15)
        patch.setattr(workspaces, "_idle_workspaces", [])
        patch.setattr(workspaces, "create_workspace", create_poisoned_workspace)
        patch.setattr(workspaces.Workspace, "__enter__", enter_new_workspace)
        yield target
