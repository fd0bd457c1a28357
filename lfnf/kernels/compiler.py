"""Compiling IR to object code, and loading that into the process."""

from dataclasses import dataclass
from functools import cached_property

import llvmlite.binding as llvm

LLVM_VERSION = llvm.llvm_version_info
_LANE_COUNTS_BY_FEATURE = {"avx512bw": 16, "avx2": 8}  # the widest first
_MIN_LANE_COUNT = 4  # of SSE2 and of NEON
_CODEGEN_LEVEL = 1  # compiles a fifth faster than 2, and the kernels run no slower


@dataclass(frozen=True)
class Target:
    """A build of the kernels."""

    triple: str
    cpu: str
    features: str
    lane_count: int  # float32 elements in a vector register
    is_checked: bool = False  # whether every kernel compares every access with its bounds


def get_host_target() -> Target:
    """Return the fastest build for this CPU."""
    features = llvm.get_host_cpu_features()
    lane_counts = (count for name, count in _LANE_COUNTS_BY_FEATURE.items() if features.get(name))
    return Target(
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        features.flatten(),
        next(lane_counts, _MIN_LANE_COUNT),
    )


class Compiler:
    """Compiles for `target`. Loaded code is valid while this object exists. Not thread-safe."""

    def __init__(self, target: Target) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._target = target

    def _create_machine(self) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self._target.triple)
        return target.create_target_machine(
            self._target.cpu, self._target.features, opt=_CODEGEN_LEVEL, jit=True
        )

    @cached_property
    def _machine(self) -> llvm.TargetMachine:
        return self._create_machine()

    @cached_property
    def _engine(self) -> llvm.ExecutionEngine:
        return llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._create_machine())

    def compile_module(self, ir_text: str) -> bytes:
        """Return the object code of a module."""
        module = llvm.parse_assembly(ir_text)
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, llvm.create_pass_builder(self._machine, llvm.PipelineTuningOptions()))
        return self._machine.emit_object(module)

    def load_function(self, object_code: bytes, symbol_name: str) -> int:
        """Load `object_code`, and return the address of its function `symbol_name`."""
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        return self._engine.get_function_address(symbol_name)


def check_execution() -> None:
    """Raise `OSError` if the system forbids running code that was generated in memory."""
    llvm.check_jit_execution()
