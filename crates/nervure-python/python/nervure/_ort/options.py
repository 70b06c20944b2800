"""ONNX Runtime's options. One is honoured, or can't change a result, or else is an error."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn, TypeAlias

from nervure._errors import InputError, UnknownKeyError, UnsupportedError
from nervure._options import Options

CPU = "CPUExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]

# These say only how ONNX Runtime should wait, or manage its memory.
_HINTS = {
    "arena_extend_strategy",
    "enable_cpu_mem_arena",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "use_arena",
}


class GraphOptimizationLevel(IntEnum):
    """`ORT_DISABLE_ALL` turns Nervure's optimising passes off. Results are the same either way."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """It has no effect, since Nervure spreads independent steps over its threads anyway."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """It has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(what: str, advice: str = "") -> NoReturn:
    raise UnsupportedError(f"Nervure can't honour {what}{advice and ': '}{advice}")


@dataclass(slots=True)
class SessionOptions:
    """The options of an `InferenceSession`. Those for logging, scheduling and memory do nothing."""

    intra_op_num_threads: int = 0
    """The most threads for one run. With 0, it is the cores that this process may use."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str | os.PathLike[str] = ""
    """Where to save the model with its constants folded, as standard ONNX."""
    enable_profiling: bool = False
    """It is refused. `nervure.profile` times a model's steps."""
    profile_file_prefix: str = "onnxruntime_profile_"
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Takes the entries that are hints on waiting or memory, and refuses any other."""
        if key not in _HINTS and (key, value) != ("session.load_model_format", "ONNX"):
            refuse(f"the session entry `{key}`")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """An entry that was added."""
        if key not in self._entries:
            raise UnknownKeyError(f"there is no session entry `{key}`")
        return self._entries[key]

    def register_custom_ops_library(self, path: object) -> NoReturn:
        """It is refused."""
        refuse("a library of ONNX Runtime's operators")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        """It is refused."""
        refuse("`add_initializer`", "use `Graph.set_constant`")

    def add_external_initializers(self, names: object, values: object) -> NoReturn:
        """It is refused."""
        refuse("`add_external_initializers`", "give `external_files` to `Model.load`")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> NoReturn:
        """It is refused."""
        refuse("a fixed size for an open axis", "one plan serves every size")

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        """It is refused."""
        self.add_free_dimension_override_by_name(denotation, size)

    def _translate(self) -> Options:
        if self.enable_profiling:
            refuse("`enable_profiling`", "use `nervure.profile`")
        return Options(
            threads=self.intra_op_num_threads or _cores(),
            optimize=self.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
        )


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@dataclass(slots=True)
class RunOptions:
    """The options of one run. Those that it has change no result."""

    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False

    @property
    def terminate(self) -> bool:
        """A run can't be stopped from another thread, so setting this is refused."""
        return False

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        if terminate:
            refuse("`terminate`")

    def add_run_config_entry(self, key: str, value: str) -> NoReturn:
        """It is refused."""
        refuse(f"the run entry `{key}`")


def check_providers(
    providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None
) -> None:
    """Providers are in order of preference, so any list that has the CPU can be honoured."""
    if isinstance(providers, str):
        raise InputError("`providers` must be a list")
    if not providers:
        return
    pairs = [(entry, {}) if isinstance(entry, str) else entry for entry in providers]
    if options is not None:
        if len(options) != len(pairs):
            raise InputError("`providers` and `provider_options` must have the same length")
        pairs = [(name, {**a, **b}) for (name, a), b in zip(pairs, options, strict=True)]
    names = [name for name, _ in pairs]
    if CPU not in names:
        refuse(f"the providers {names}", f"it runs on the CPU, so add `{CPU}`")
    for key in dict(pairs)[CPU].keys() - _HINTS:
        refuse(f"the provider option `{key}`")
    if names[0] != CPU:
        warnings.warn(f"{names[0]} isn't available, so the model runs on the CPU", stacklevel=3)


def get_available_providers() -> list[str]:
    """Nervure runs on the CPU."""
    return [CPU]


def get_device() -> str:
    """Nervure runs on the CPU."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """It has no effect, since Nervure logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """It has no effect, since Nervure logs nothing."""


def disable_telemetry_events() -> None:
    """It has no effect, since Nervure sends nothing."""
