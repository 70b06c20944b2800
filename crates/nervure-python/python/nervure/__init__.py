"""A neural-network engine for games, simulations and control loops.

`Model.load` reads an ONNX or TFLite file. A `Session` runs it, and a `Crowd` runs it for the agents
of a vector environment. A `Graph` builds, edits and saves models. `InferenceSession` and the names
around it stand in for ONNX Runtime's. `compare`, `probe`, `profile`, `trace` and `draw` explain a
model.
"""

from nervure._crowd import AgentError, Crowd
from nervure._errors import (
    Error,
    FileError,
    InputError,
    InternalError,
    LimitError,
    ModelError,
    UnknownKeyError,
    UnsupportedError,
)
from nervure._graph.constant import Constant
from nervure._graph.graph import Graph, Saved
from nervure._graph.handles import Operator, Tensor
from nervure._graph.table import RemapTable
from nervure._model import Metadata, Model, Signature
from nervure._native import VERSION as __version__  # noqa: N811
from nervure._options import Options
from nervure._ort.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from nervure._ort.session import InferenceSession, ModelMetadata, NodeArg, set_seed
from nervure._outputs import Outputs
from nervure._ports import Port, Quantisation
from nervure._session import Session, Stream
from nervure._tools import ComparedTensor, Comparison, Profile, compare, draw, probe, profile, trace

__all__ = [
    "AgentError",
    "ComparedTensor",
    "Comparison",
    "Constant",
    "Crowd",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "Graph",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "InternalError",
    "LimitError",
    "Metadata",
    "Model",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "Operator",
    "Options",
    "Outputs",
    "Port",
    "Profile",
    "Quantisation",
    "RemapTable",
    "RunOptions",
    "Saved",
    "Session",
    "SessionOptions",
    "Signature",
    "Stream",
    "Tensor",
    "UnknownKeyError",
    "UnsupportedError",
    "__version__",
    "compare",
    "disable_telemetry_events",
    "draw",
    "get_available_providers",
    "get_device",
    "probe",
    "profile",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "trace",
]

# A pickle names its classes, so they go by their public names and the private modules may move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
