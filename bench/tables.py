"""Races load_table against np.loadtxt on tables of a million rows, and prints its peak of memory.

usage: tables.py PROGRAM

PROGRAM is bench/tables. NumPy is told each column's type and leaves text as strings; Tenon finds the types and encodes.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

ROWS = 1_000_000
DIFFERENT = 20_000  # Rows repeat after this many, but for their identifiers.


def tables() -> Iterator[tuple[str, list[str], str]]:
    """Each table's title, its different rows, and NumPy's dtype for them. A row's {} stands for its number."""
    random = np.random.default_rng(1)

    def rows(form: str, values: np.ndarray) -> list[str]:
        return [",".join(form % value for value in row) for row in values]

    floats = rows("%.6f", random.normal(size=(DIFFERENT, 4)))
    colours = random.choice(["red", "green", "blue", "light grey"], DIFFERENT)
    times = np.datetime64("2020-01-01T00:00:00") + random.integers(0, 10**8, DIFFERENT)
    yield "10 floats", rows("%.6f", random.normal(size=(DIFFERENT, 10))), "f8"
    yield "4 floats of 19 digits", rows("%.18e", random.normal(size=(DIFFERENT, 4))), "f8"
    yield "10 small integers", rows("%d", random.integers(0, 100, (DIFFERENT, 10))), "f8"
    mixed = [f"{row},{colour},{when}" for row, colour, when in zip(floats, colours, times, strict=True)]
    yield "4 floats, a category and a date", mixed, "f8,f8,f8,f8,U10,M8[s]"
    yield "4 floats and a text identifier", [f"user{{}},{row}" for row in floats], "U11,f8,f8,f8,f8"


def seconds_in_numpy(path: Path, dtype: str) -> float:
    start = time.perf_counter()
    np.loadtxt(path, delimiter=",", dtype=dtype)
    return time.perf_counter() - start


def main(program: str) -> None:
    print("| A million rows of | Tenon, s | `np.loadtxt`, s | Result, MB | Peak, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for title, rows, dtype in tables():
            with path.open("w") as file:
                file.writelines(rows[i % DIFFERENT].format(i * 7919 % ROWS) + "\n" for i in range(ROWS))
            runs = [subprocess.check_output([program, path], text=True).split() for _ in range(2)]
            seconds, result, peak = min(tuple(map(float, run)) for run in runs)
            numpy = min(seconds_in_numpy(path, dtype) for _ in range(2))
            print(f"| {title} | {seconds:.2f} | {numpy:.2f} | {result / 1e6:.0f} | {peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
