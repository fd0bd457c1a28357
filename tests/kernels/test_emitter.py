import numpy as np
import pytest
from scipy.special import erf, expit, softplus

import lfnf
from lfnf.kernels import workspaces
from lfnf.kernels.emitter.buffers import Allocator, Float32Buffer, Int64Buffer
from lfnf.kernels.emitter.builder import get_lane_count
from lfnf.kernels.emitter.control import enable_bounds_checks, loop
from lfnf.kernels.emitter.functions import call_subroutine, emit_module
from lfnf.kernels.emitter.values import Value
from lfnf.kernels.library import HostBuffer
from lfnf.kernels.render.functions import FUNCTIONS
from tests.kernels.conftest import HOST, create_library


def store_pair(out: Int64Buffer, index: Value):
    out[index] = index.broadcast(2)


def store_pair_in_part(out: Int64Buffer, start: Value, length: Value, index: Value):
    enable_bounds_checks()
    call_subroutine(store_pair, out.take(Int64Buffer, start, length) + 1, index - 1)


def apply_function(values: Float32Buffer, *, name):
    for index in loop(0, values.length, get_lane_count()):
        values[index] = FUNCTIONS[name](values.load(index))


def store_at_end(length: Value, workspace: Float32Buffer):
    Allocator(workspace).allocate(Float32Buffer, length)[length - 1] = 7


def test_checked_build_accepts_only_accesses_within_the_buffer(checked_kernels):
    kernel, array = checked_kernels.get_kernel(store_pair), np.zeros(8, np.int64)
    for index in (-(1 << 62), -2, -1, 3, 4, 1 << 62):
        with pytest.raises(lfnf.LfnfError, match="bounds check failed in the kernel store_pair"):
            kernel(HostBuffer(array[2:6]), index)
    assert not array.any()
    kernel(HostBuffer(array[2:6]), 2)
    assert array.tolist() == [0, 0, 0, 0, 2, 2, 0, 0]


def test_a_kernel_can_require_checks_in_the_unchecked_build():
    kernel, array = create_library(HOST).get_kernel(store_pair_in_part), np.zeros(8, np.int64)
    for start, length, index in ((2, 3, 2), (2, 3, -1), (6, 3, 0), (-1, 3, 1), (2, -3, 0)):
        with pytest.raises(lfnf.LfnfError, match="bounds check"):
            kernel(HostBuffer(array), start, length, index)
    kernel(HostBuffer(array), 2, 3, 0)
    assert array.tolist() == [0, 0, -1, -1, 0, 0, 0, 0]


def test_arguments_of_another_type_or_layout_are_rejected(checked_kernels):
    kernel, array = checked_kernels.get_kernel(store_pair), np.zeros(8, np.int64)
    for arguments in ((HostBuffer(array.view(np.int32)), 0), (0, 0), (HostBuffer(array), 0.5)):
        with pytest.raises(TypeError, match="store_pair expects"):
            kernel(*arguments)
    with pytest.raises(TypeError, match="strides"):
        HostBuffer(array[::2])


def test_mixed_types_and_python_conditions_do_not_compile():
    def add_mixed_types(floats: Float32Buffer, index: Value):
        floats[0] += index

    def branch_in_python(floats: Float32Buffer, index: Value):
        floats[0] = 1 if index > 0 else 0

    for kernel, message in ((add_mixed_types, "different types"), (branch_in_python, "`when`")):
        with pytest.raises(TypeError, match=message):
            emit_module(kernel, {}, 4, is_checked=False)


def test_workspace_grows_up_to_its_limit(checked_kernels, monkeypatch):
    kernel, length = checked_kernels.get_kernel(store_at_end), 3 * workspaces.INITIAL_LENGTH
    monkeypatch.setattr(workspaces, "MAX_LENGTH", 4 * workspaces.INITIAL_LENGTH)
    with workspaces.Workspace() as workspace:
        workspace.run_kernel(kernel, length)
        assert workspace.buffer.array[length - 1] == 7
        with pytest.raises(MemoryError):
            workspace.run_kernel(kernel, 2 * length)
    with workspaces.Workspace() as workspace:
        assert workspace.buffer.length == workspaces.INITIAL_LENGTH


@pytest.mark.parametrize(("name", "function"), [("Sigmoid", expit), ("Sin", np.sin)])
@pytest.mark.parametrize("scale", [1, 100, 1e8])
def test_functions_are_accurate_to_float32(checked_kernels, name, function, scale):
    values = np.float32(np.random.default_rng(0).uniform(-scale, scale, 4096))
    expected = function(values.astype(float))
    checked_kernels.get_kernel(apply_function, name=name)(HostBuffer(values))
    np.testing.assert_allclose(values, expected, rtol=0, atol=4e-7)


@pytest.mark.parametrize(("name", "function"), [("Erf", erf), ("Softplus", softplus)])
def test_erf_and_softplus_are_accurate_up_to_infinity(checked_kernels, name, function):
    values = np.float32([*np.linspace(-20, 20, 4092), -np.inf, -1e30, 1e30, np.inf])
    expected = function(values.astype(float))
    checked_kernels.get_kernel(apply_function, name=name)(HostBuffer(values))
    np.testing.assert_allclose(values, expected, rtol=2e-7, atol=6e-7)


def test_sigmoid_reaches_its_limits_exactly(checked_kernels):
    values = np.float32([-np.inf, -1e30, 1e30, np.inf] * 4)
    checked_kernels.get_kernel(apply_function, name="Sigmoid")(HostBuffer(values))
    assert values.tolist() == [0, 0, 1, 1] * 4
