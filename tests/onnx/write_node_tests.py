"""Writes the node tests that the installed onnx package defines into a folder, for onnx_node_tests to run."""

import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

# This release's reference counts the overhang of a ceil-mode window as padding. Release 1.22, PyTorch and ONNX Runtime
# do not, so ONNX Runtime gives this case's values.
MISCOMPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def by_onnx_runtime(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {model.graph.input[0].name: inputs[0]})


def write_tensors(folder, kind, values):
    for index, value in enumerate(values):
        if isinstance(value, (np.ndarray, np.generic)):
            value = onnx.numpy_helper.from_array(np.asarray(value))
        # Sequences and optionals are left out. Tenon refuses the models that take or give them.
        if isinstance(value, onnx.TensorProto):
            onnx.save_tensor(value, folder / f"{kind}_{index}.pb")


def main():
    root = Path(sys.argv[1])
    shutil.rmtree(root, ignore_errors=True)
    np.random.seed(0)
    warnings.simplefilter("ignore")
    for case in collect_testcases(None):
        for number, (inputs, outputs) in enumerate(case.data_sets):
            folder = root / case.name / f"test_data_set_{number}"
            folder.mkdir(parents=True)
            write_tensors(folder, "input", inputs)
            write_tensors(
                folder, "output", by_onnx_runtime(case.model, inputs) if case.name == MISCOMPUTED else outputs
            )
        onnx.save(case.model, root / case.name / "model.onnx")
        (root / case.name / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


if __name__ == "__main__":
    main()
