#!/usr/bin/env python3
"""Runs ONNX models in Tenon and in ONNX Runtime, in turns, and prints Tenon's speed over ONNX Runtime's.

`./run bench onnx` installs what this needs and passes its arguments on. A row is a model and the sizes of its symbolic
dimensions, in the order in which its inputs first name them, as in minilm:8,128. A size that is left out is 1.
A model is an .onnx file, or one of minilm, resnet18, resnet50 and mobilenet. The last three are exported by PyTorch,
and with -torchscript after the name, by its older exporter.

The exit status is 0 if in every row the results agree to 1e-4 and the speed is at least 0.9.
"""

import argparse
import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

TOLERANCE = 1e-4  # Of each element: absolute up to a size of 1, and relative beyond.
TARGET = 0.9
REST_SECONDS = 0.05  # Before a turn, so that the other side's threads have stopped spinning.
ROWS = [
    *(f"resnet18:{batch}" for batch in (1, 8, 32)),
    "resnet18-torchscript:1",
    *(f"minilm:{sizes}" for sizes in ("1,16", "1,128", "1,256", "8,128", "32,16", "32,128")),
]

Arrays = dict[str, Any]


class Tenon:
    """onnx_timer.cpp, running."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def ask(self, command: str) -> float:
        assert self.process.stdin
        assert self.process.stdout
        print(command, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline() or sys.exit("Tenon gave no answer"))

    def call(self, arguments: Arrays) -> tuple[list[Any], float]:
        """The results, and the milliseconds that they took."""
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/arguments.npz", **arguments)
            milliseconds = self.ask(f'run "{folder}/arguments.npz" "{folder}/results.npz"')
            with np.load(f"{folder}/results.npz") as results:
                return [results[str(place)] for place in range(len(results))], milliseconds


def session_for(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def arguments_for(session: onnxruntime.InferenceSession, sizes: list[int]) -> Arrays:
    """Normal floats. Whole numbers are 0 or 1, which suits any table, but tokens vary and a mask hides the last few."""
    random, unused = np.random.default_rng(0), iter(sizes)
    named: dict[str, int] = {}
    arguments: Arrays = {}
    for given in session.get_inputs():
        for dim in given.shape:
            if not isinstance(dim, int) and dim not in named:
                named[dim] = next(unused, 1)
        shape = [named.get(dim, dim) for dim in given.shape]
        element = given.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if element == "float" else element)
        if given.name == "attention_mask":
            values = np.broadcast_to(np.arange(shape[-1]) < shape[-1] * 0.9, shape)
        elif dtype.kind == "f":
            values = random.standard_normal(shape)
        else:
            values = random.integers(1000 if given.name == "input_ids" else 2, size=shape)
        arguments[given.name] = np.ascontiguousarray(values, dtype).reshape(shape)
    return arguments


def worst_error(ours: list[Any], theirs: list[Any]) -> float:
    """NaN if either side has one."""
    if [result.shape for result in ours] != [result.shape for result in theirs]:
        return float("inf")
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(ours, theirs, strict=True)]
    return float(np.max([np.max(np.abs(a - b) / np.maximum(np.abs(b), 1), initial=0) for a, b in pairs]))


def median_milliseconds(session: onnxruntime.InferenceSession, arguments: Arrays, seconds: float) -> float:
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, arguments)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median_high(times)


def race(row: str, tenon: Tenon, sessions: dict[int, Any], options: argparse.Namespace) -> bool:
    """Prints the row, and says whether it passes. The speed is the median of the rounds' ratios."""
    any_session = next(iter(sessions.values()))
    arguments = arguments_for(any_session, sizes_of(row))
    _, first = tenon.call(arguments)  # This one plans, and the next packs the weights.
    results, second = tenon.call(arguments)
    error = worst_error(results, any_session.run(None, arguments))
    passes = error <= TOLERANCE
    line = f"{row:24} error {error:.1e}{'' if passes else ' DISAGREES'}, first calls {first:.0f} and {second:.0f} ms"
    for threads, session in sessions.items():
        ours, theirs = [], []
        for _ in range(options.rounds):
            time.sleep(REST_SECONDS)
            ours.append(tenon.ask(f"time {threads} {options.seconds}"))
            time.sleep(REST_SECONDS)
            theirs.append(median_milliseconds(session, arguments, options.seconds))
        speed = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
        passes &= speed >= TARGET
        line += f" | threads {threads}: tenon {min(ours):.2f} ms, onnxruntime {min(theirs):.2f} ms, speed {speed:.2f}"
        if options.profile:
            tenon.ask(f"profile {threads}")
    print(line, flush=True)
    return passes


def model_of(row: str) -> str:
    return re.sub(r":[\d,]*$", "", row)


def sizes_of(row: str) -> list[int]:
    return [int(size) for size in row.removeprefix(model_of(row)).lstrip(":").split(",") if size]


def file_of(model: str) -> Path:
    if model.endswith(".onnx"):
        return Path(model) if Path(model).is_file() else sys.exit(f"there is no file {model}")
    import onnx_models  # Only now, since a file of one's own needs no PyTorch.

    if model != "minilm" and model.removesuffix("-torchscript") not in onnx_models.NETWORKS:
        sys.exit(f"there is no model {model!r}; give an .onnx file, or one of minilm {' '.join(onnx_models.NETWORKS)}")
    return Path(onnx_models.file_of(model))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", metavar="PROGRAM", required=True, help="onnx_timer.cpp, built")
    parser.add_argument("--threads", default="1,2", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.3, help="of one side's turn; default: %(default)s")
    parser.add_argument("--profile", action="store_true", help="also print the times of Tenon's kernels")
    parser.add_argument("rows", nargs="*", default=ROWS, help=f"default: {' '.join(ROWS)}")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    os.environ["TENON_DEVICE"] = "cpu"

    short: list[str] = []
    for model, rows in itertools.groupby(options.rows, model_of):
        path = file_of(model)
        sessions = {threads: session_for(path, threads) for threads in map(int, options.threads.split(","))}
        with subprocess.Popen([options.tenon, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer:
            short += [row for row in rows if not race(row, Tenon(timer), sessions, options)]
    print(f"{len(short)} short:", *short)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
