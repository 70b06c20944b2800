"""Checks that no operator is refused for an attribute that is given at its default value.

It goes through each version of each schema that `onnx` or ONNX Runtime has, for every operator in
`docs/operators.md`. NERVURE names the command to check. The default is the debug build.
"""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnxruntime.capi._pybind_state import get_all_operator_schema
from peer import MismatchError, check_all, nervure

OLDEST_OPSET = 7
TRANSLATED = ["Crop", "DynamicSlice", "Scatter", "Upsample"]
# The manual says that this form is refused.
REFUSED = [("", "Scan", 8)]

BODY = helper.make_graph([], "body", [], [helper.make_empty_tensor_value_info("x0")])
# A value for a required attribute of each kind.
REQUIRED: dict[str, Any] = {"INT": 1, "INTS": [1], "FLOATS": [1.0], "GRAPH": BODY}
# Defaults that a schema gives only in its prose. Any other list that is optional is empty.
IN_PROSE: dict[str, Any] = {
    "do_rotary": 0,
    "mask_filter_value": -10000.0,
    "mask_index_type": 1,
    "past_present_share_buffer": 0,
    "rotary_embedding_dim": 0,
    "dtype": 1,
    "softmax_precision": 1,
}


def leaf(prefix: str) -> dict[str, Any]:
    """A tree that is one leaf, in the older form."""
    lists = ["featureids", "treeids", "nodeids", "truenodeids", "falsenodeids"]
    tree: dict[str, Any] = {"nodes_modes": ["LEAF"], "nodes_values": [0.0]}
    tree |= {f"nodes_{name}": [0] for name in lists}
    tree |= {f"{prefix}_{name}": [0] for name in ("ids", "treeids", "nodeids")}
    return tree | {f"{prefix}_weights": [1.0]}


def tensor(value: float, dtype: type) -> onnx.TensorProto:
    return numpy_helper.from_array(np.array([value], dtype))


# What else a valid node of an operator needs, as far as its schema has those attributes.
NEEDED: dict[str, dict[str, Any]] = {
    "BitShift": {"direction": "LEFT"},
    "CategoryMapper": {"cats_int64s": [1], "cats_strings": ["a"]},
    "Crop": {"border": [0, 0, 0, 0]},
    "DequantizePacked": {"format": "gguf:q8_0", "shape": [32]},
    "Einsum": {"equation": "i->i"},
    "FeatureVectorizer": {"inputdimensions": [1]},
    "FusedConv": {"activation": "Relu"},
    "FusedGemm": {"activation": "Relu"},
    "GroupQueryAttention": {"softcap": 0.0, "rotary_interleaved": 0},
    "Imputer": {"imputed_value_floats": [0.0]},
    "LabelEncoder": {"classes_strings": ["a"], "keys_int64s": [1], "values_int64s": [1]},
    "LinearClassifier": {"classlabels_ints": [0, 1], "coefficients": [1.0, 1.0]},
    "LinearRegressor": {"coefficients": [1.0]},
    "MatMulNBits": {"block_size": 16},
    "MaxRoiPool": {"pooled_shape": [1, 1]},
    "OneHotEncoder": {"cats_int64s": [1]},
    "Pack": {"bits": 4},
    "ParametricSoftplus": {"alpha": 1.0, "beta": 1.0},
    "SVMClassifier": {
        "classlabels_ints": [0, 1],
        "coefficients": [1.0, 1.0],
        "rho": [0.0],
        "support_vectors": [1.0, 2.0],
        "vectors_per_class": [1, 1],
    },
    "SVMRegressor": {"coefficients": [1.0], "rho": [0.0]},
    "ScaledTanh": {"alpha": 1.0, "beta": 1.0},
    "Scaler": {"offset": [0.0], "scale": [1.0]},
    "Split": {"num_outputs": 1},
    "TreeEnsemble": {
        **{f"nodes_{name}": [0] for name in ("featureids", "truenodeids", "falsenodeids")},
        "nodes_modes": tensor(0, np.uint8),
        "nodes_splits": tensor(0, np.float32),
        "leaf_weights": tensor(1, np.float32),
        "leaf_targetids": [0],
        "tree_roots": [0],
        "n_targets": 1,
    },
    "TreeEnsembleClassifier": leaf("class") | {"classlabels_int64s": [0, 1]},
    "TreeEnsembleRegressor": leaf("target") | {"n_targets": 1},
    "Unpack": {"bits": 4},
    "ZipMap": {"classlabels_int64s": [0]},
}


@dataclass
class Case:
    domain: str
    operator: str
    opset: int
    schema: Any = field(repr=False)


def attributes(schema: Any) -> Iterator[AttributeProto]:
    needed = NEEDED.get(schema.name, {})
    for name, attribute in schema.attributes.items():
        default, kind = AttributeProto.FromString(attribute._default_value), attribute.type.name
        if name in needed:
            yield helper.make_attribute(name, needed[name])
        elif attribute.required:
            yield helper.make_attribute(name, REQUIRED[kind])
        elif default.type:
            yield default
        elif name in IN_PROSE:
            yield helper.make_attribute(name, IN_PROSE[name])
        elif kind in ("INTS", "FLOATS", "STRINGS"):
            yield AttributeProto(name=name, type=getattr(AttributeProto, kind))


def check(case: Case) -> None:
    inputs = [f"x{position}" for position in range(case.schema.min_input)]
    node = helper.make_node(case.operator, inputs, ["y"], domain=case.domain)
    node.attribute.extend(attributes(case.schema))
    ports = [helper.make_empty_tensor_value_info(name) for name in [*(inputs or ["x0"]), "y"]]
    opsets = [helper.make_opsetid(*it) for it in {"": 17, case.domain: case.opset}.items()]
    model = helper.make_model(
        helper.make_graph([node], "defaults", ports[:-1], ports[-1:]), opset_imports=opsets
    )
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        report = nervure("inspect", Path(folder, "model.onnx"))
    if refusal := re.search(".*isn't supported.*", report):
        raise MismatchError(refusal[0])


def cases() -> Iterator[Case]:
    manual = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    known = {("", name) for name in TRANSLATED}
    for domain, names in re.findall(r"\| `([a-z.]+)` \| \d+ \| (.*) \|", manual):
        domain = "" if domain == "ai.onnx" else domain
        known |= {(domain, name) for name in re.findall(r"`(\w+)`", names)}
    schemas = [*get_all_operator_schema(), *onnx.defs.get_all_schemas_with_history()]
    # Of the versions up to the oldest opset, the last stands for that opset.
    by_opset = {
        (it.domain, it.name, max(it.since_version, 1 if it.domain else OLDEST_OPSET)): it
        for it in sorted(schemas, key=lambda schema: schema.since_version)
    }
    for key, schema in by_opset.items():
        if key[:2] in known and key not in REFUSED:
            yield Case(*key, schema)


if __name__ == "__main__":
    check_all("attributes at their defaults", cases(), check)
