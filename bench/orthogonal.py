"""Prints the microseconds of qr, svd, svdvals and lstsq in Tenon and in NumPy, as a table.

usage: orthogonal.py PROGRAM

PROGRAM is bench/orthogonal. OMP_NUM_THREADS sets the threads of both.
"""

import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

SHAPES = [(1, 8, 8), (1, 64, 64), (1, 500, 500), (1, 10000, 50), (1, 50, 5000), (10000, 3, 3)]


def microseconds_of(call: Callable[[], object]) -> float:
    """The best of the calls that fit in a tenth of a second, and at least three."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * min(times)


def times_in_numpy(count: int, rows: int, columns: int) -> list[float]:
    random = np.random.default_rng(1)
    a, b = random.uniform(-1, 1, (count, rows, columns)), random.uniform(-1, 1, (count, rows, 1))
    calls: list[Callable[[], object]] = [
        lambda: np.linalg.qr(a),
        lambda: np.linalg.svd(a, full_matrices=False),
        lambda: np.linalg.svdvals(a),
        # NumPy's lstsq takes no stack.
        lambda: np.linalg.lstsq(a[0], b[0]) if count == 1 else np.linalg.pinv(a) @ b,
    ]
    return [microseconds_of(call) for call in calls]


def main(program: str) -> None:
    print("| Matrices | `qr` | `svd` | `svdvals` | `lstsq` |\n|---|---|---|---|---|")
    for count, rows, columns in SHAPES:
        ours = subprocess.check_output([program, str(count), str(rows), str(columns)], text=True).split()
        pairs = zip(map(float, ours), times_in_numpy(count, rows, columns), strict=True)
        cells = " | ".join(f"{tenon:,.1f} / {numpy:,.1f}" for tenon, numpy in pairs)
        print(f"| {count:,} of {rows:,} by {columns:,} | {cells} |")


if __name__ == "__main__":
    main(sys.argv[1])
