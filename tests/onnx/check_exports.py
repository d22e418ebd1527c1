"""Holds the models that Tenon saves against ONNX's checker, and ONNX Runtime's results against Tenon's.

usage: check_exports.py PROGRAM GROUP [FOLDER]

PROGRAM is onnx_exports, which writes the group's cases. They are kept if a folder is given.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


class Mismatch(Exception):
    pass


def compare(found, expected, of_element, of_largest):
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        raise Mismatch(f"it is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}")
    if expected.dtype.kind == "f":
        limits = np.finfo(expected.dtype)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        # Tenon's kernels flush denormals to zero.
        least = float(limits.eps) * of_largest * (1 + float(largest)) + float(limits.tiny)
        agrees = np.isclose(found, expected, rtol=limits.eps * of_element, atol=least, equal_nan=True)
    else:
        agrees = found == expected
    if not agrees.all():
        wrong = np.flatnonzero(~agrees)
        first = wrong[0]
        raise Mismatch(f"{wrong.size} are wrong; element {first} is {found.flat[first]}, not {expected.flat[first]}")


def check_call(session, call, tolerances):
    arguments = {port.name: call[f"argument{i}"] for i, port in enumerate(session.get_inputs())}
    try:
        results = session.run(None, arguments)
    except Exception:
        if "fails" in call:
            return
        raise
    if "fails" in call:
        raise Mismatch("Tenon throws, and ONNX Runtime gives a result")
    for i, found in enumerate(results):
        try:
            compare(found, call[f"result{i}"], *tolerances)
        except Mismatch as fault:
            raise Mismatch(f"result {i}: {fault}") from None


def check_model(path, tolerances):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    calls = sorted(path.parent.glob(f"{path.stem}.*.npz"))
    if not calls:
        raise Mismatch("it has no call")
    for call in calls:
        try:
            check_call(session, np.load(call), tolerances)
        except Mismatch as fault:
            raise Mismatch(f"{call.name}: {fault}") from None


def check_group(program, group, folder):
    cases = subprocess.run([program, group, folder], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    failed = 0
    for case in cases:
        number, of_element, of_largest, name = case.split(" ", 3)
        try:
            check_model(Path(folder, f"{number}.onnx"), (float(of_element), float(of_largest)))
        except Exception as fault:
            failed += 1
            print(f"FAIL {number}, {name}\n     {fault}", flush=True)
    print(f"{len(cases) - failed} passed, {failed} failed")
    return bool(cases) and failed == 0


def main(program, group, folder=None):
    onnxruntime.set_default_logger_severity(4)  # Some calls are meant to fail.
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        return 0 if check_group(program, group, folder or scratch) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
