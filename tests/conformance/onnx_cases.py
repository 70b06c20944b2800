"""Writes the operator tests of the `onnx` package as files, for `tests/conformance`.

Each case is a folder with `model.onnx`, `case.json`, and `input_N.pb` and `output_N.pb`. A sequence
is a folder of that name with one file an item, and an absent optional is an empty file.
"""

import argparse
import json
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

RANDOM_OPERATORS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


def write_value(path: Path, value: Any) -> None:
    if value is None:
        path.touch()
    elif isinstance(value, list):
        path.mkdir()
        for number, item in enumerate(value):
            write_value(path / f"{number}.pb", item)
    elif isinstance(value, onnx.TensorProto):
        path.write_bytes(value.SerializeToString())
    else:
        write_value(path, onnx.numpy_helper.from_array(np.asarray(value)))


def operators(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators(attribute.g)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write them; it must not exist yet")
    folder: Path = parser.parse_args().folder
    draft = folder.with_name(folder.name + ".partial")
    shutil.rmtree(draft, ignore_errors=True)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        assert case.model is not None
        assert case.data_sets is not None
        home = draft / case.name.removeprefix("test_")
        home.mkdir(parents=True)
        onnx.save(case.model, home / "model.onnx")
        is_random = not RANDOM_OPERATORS.isdisjoint(operators(case.model.graph))
        facts = {"rtol": case.rtol, "atol": case.atol, "is_random": is_random}
        (home / "case.json").write_text(json.dumps(facts))
        for side, values in zip(("input", "output"), case.data_sets[0], strict=True):
            for number, value in enumerate(values):
                write_value(home / f"{side}_{number}.pb", value)
    draft.rename(folder)
    print(f"wrote {len(cases)} cases")


if __name__ == "__main__":
    main()
