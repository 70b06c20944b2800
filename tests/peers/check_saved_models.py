"""Has ONNX Runtime run what `nervure convert` and `nervure extract` write from each corpus model.

It also holds every inner tensor of each policy, up to its random operators, to ONNX Runtime's.
"""

import json
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import onnx
from peer import Arrays, MismatchError, check_all, compare, nervure, run_nervure, run_peer

GROUPS = ("policies", "models", "exports", "pitfalls")
RANDOM = ("RandomNormal", "RandomUniform", "Multinomial", "Bernoulli")


def inner_values(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    known = {output.name for output in model.graph.output} | {""}
    names = [name for node in model.graph.node for name in node.output if name not in known]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return inputs | run_peer(exposed.SerializeToString(), inputs)


def random_tensors(nodes: list[onnx.NodeProto]) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        if node.op_type.startswith(RANDOM) or not names.isdisjoint(node.input):
            names.update(node.output)
    return names


def opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {opset.domain: opset.version for opset in model.opset_import}


def check_converted(case: Path, inputs: Arrays, saved: Path) -> None:
    tolerance = json.loads((case / "case.json").read_text())["tolerance"]
    original = onnx.load(case / "model.onnx", load_external_data=False)
    for options in ([], ["--optimize"], ["--external-data"]):
        nervure("convert", case / "model.onnx", saved, *options)
        compare(
            run_peer(saved, inputs, overridden=inputs),
            dict(np.load(case / "expected.npz")),
            tolerance,
        )
        written = onnx.load(saved, load_external_data=False)
        if not opsets(original).items() <= opsets(written).items():
            raise MismatchError("the opsets changed")
        if written.metadata_props != original.metadata_props:
            raise MismatchError("the metadata changed")


def check_parts(case: Path, model: onnx.ModelProto, values: Arrays, saved: Path) -> None:
    nodes = list(model.graph.node)
    chooser = random.Random(case.name)
    operators = [index for index, node in enumerate(nodes) if node.op_type != "Constant"]
    for size in (len(operators), *(chooser.randint(1, len(operators)) for _ in range(3))):
        start = chooser.randint(0, len(operators) - size)
        first, last = operators[start], operators[start + size - 1]
        nervure("extract", case / "model.onnx", saved, "--operators", f"{first}-{last}")
        results, drawn = run_peer(saved, values), random_tensors(nodes[first : last + 1])
        # ONNX Runtime keeps f16 wide between nodes, but can't across a cut.
        halves = any(value.dtype == np.float16 for value in values.values())
        bounds = {name: None if name in drawn else 1e-2 if halves else 1e-5 for name in results}
        compare(results, values, bounds)
        part = onnx.load(saved).graph
        names = {port.name for port in part.input} - {weight.name for weight in part.initializer}
        fed = {name: values[name] for name in names}
        compare(run_nervure(saved, fed), values, dict.fromkeys(results))


def check_inner(case: Path, model: onnx.ModelProto, values: Arrays, expected: Path) -> None:
    drawn = random_tensors(list(model.graph.node))
    certain = {name: value for name, value in values.items() if name not in drawn}
    np.savez(expected, allow_pickle=False, **certain)
    inputs = case / "inputs.npz"
    report = nervure("run", case / "model.onnx", "--inputs", inputs, "--expect", expected)
    if not report.endswith(f"all {len(certain)} expected tensors match\n"):
        raise MismatchError(report.splitlines()[-1])


def check(case: Path) -> None:
    inputs, model = dict(np.load(case / "inputs.npz")), onnx.load(case / "model.onnx")
    values = inner_values(model, inputs)
    with tempfile.TemporaryDirectory() as folder:
        check_converted(case, inputs, Path(folder, "converted.onnx"))
        check_parts(case, model, values, Path(folder, "part.onnx"))
        if case.parent.name == "policies":
            check_inner(case, model, values, Path(folder, "inner.npz"))


if __name__ == "__main__":
    corpus = Path(os.environ["NERVURE_CORPUS"])
    check_all(
        "saved models", sorted(it for group in GROUPS for it in (corpus / group).iterdir()), check
    )
