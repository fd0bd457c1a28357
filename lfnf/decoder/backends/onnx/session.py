"""ONNX Runtime sessions, created on first use."""

import logging
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import onnxruntime

from lfnf.common.array_types import Array
from lfnf.decoder.backends.onnx.graph_builder import GraphBuilder
from lfnf.errors import ArgumentError, LfnfError

# `import lfnf` sets the variable, but that is too late for a host that imported onnxruntime first.
if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
    onnxruntime.disable_telemetry_events()

logger = logging.getLogger(__name__)


class Session:
    """A graph with one output, which runs on the caller's thread."""

    def __init__(self, graph: GraphBuilder, providers: Sequence[Any], has_arena: bool) -> None:
        options = onnxruntime.SessionOptions()
        # The worker pool provides the parallelism, which also leaves no runtime thread spinning.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False  # it would keep a plan for every input shape
        options.enable_cpu_mem_arena = has_arena
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                graph.serialise_model(), options, providers, enable_fallback=False
            )
        except Exception as error:  # the runtime's exceptions have no common base class
            raise LfnfError(f"ONNX Runtime cannot load the program: {error}") from error
        self.input_names = [node.name for node in self._session.get_inputs()]
        self._output_names = [self._session.get_outputs()[0].name]

    def run(self, inputs: Mapping[str, Array]) -> Array:
        """Return the graph's output for `inputs`. Raises `LfnfError` if the runtime fails."""
        try:
            return self._session.run(self._output_names, inputs)[0]
        except Exception as error:
            raise LfnfError(f"ONNX Runtime cannot run the program: {error}") from error


def check_providers(providers: Sequence[Any] | None) -> list[Any]:
    """Return the execution `providers`, or the CPU's. Raises `ArgumentError` if one is missing."""
    available_names = onnxruntime.get_available_providers()
    for provider in providers or ():
        if (provider[0] if isinstance(provider, tuple) else provider) not in available_names:
            raise ArgumentError(
                f"ONNX Runtime has no provider {provider!r}; it has {', '.join(available_names)}"
            )
    return list(providers or ["CPUExecutionProvider"])


class SessionCache:
    """Sessions that use the same `providers`. Safe to share between threads."""

    def __init__(self, providers: Sequence[Any], has_arena: bool = False) -> None:
        """With `has_arena`, each session keeps its peak memory for later runs."""
        self.providers, self._has_arena = providers, has_arena
        self._sessions: dict[Hashable, Session] = {}
        self._lock = threading.Lock()

    def get_session(self, key: Hashable, build_graph: Callable[[], GraphBuilder]) -> Session:
        """Return the session for `key`, which `build_graph` defines on first use."""
        if (session := self._sessions.get(key)) is not None:
            return session
        with self._lock:
            if key not in self._sessions:
                logger.debug("creating an ONNX Runtime session for %s", key)
                self._sessions[key] = Session(build_graph(), self.providers, self._has_arena)
        return self._sessions[key]


_shared_sessions: dict[tuple[int, str], SessionCache] = {}  # by process ID and providers


def get_shared_sessions(providers: Sequence[Any]) -> SessionCache:
    """Return the process's cache, for graphs that depend on no file."""
    if (key := (os.getpid(), repr(providers))) not in _shared_sessions:
        _shared_sessions.setdefault(key, SessionCache(providers, has_arena=True))
    return _shared_sessions[key]
