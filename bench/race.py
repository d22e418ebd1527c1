#!/usr/bin/env python3
"""Runs Tenon and its peers on the same work, in turns, and prints Tenon's lead over the best of them.

Run this with a Python that has the peers; `./run bench` installs one and passes its arguments on.
Each time is the best of the rounds' medians. The exit status is 0 if every row reaches its target.
Peers are called from Python, which is much of their time on the tiny rows.

A model's row is its name and its sizes, as in attention:2,4,1024,64. The name alone picks the sizes of its table.
Any other sizes may be given, and then the target is 1.
"""

import argparse
import os
import statistics
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

PEERS = ["torch", "torch-compile", "jax", "pytensor"]


class Table(NamedTuple):
    """Rows that are raced alike, and have a geometric mean of their own."""

    title: str
    peers: list[str]
    targets: dict[str, float]  # For each row, the best peer's time over Tenon's.
    tolerance: float = 1e-3  # Of the results' norm.
    shares_process: bool = False  # Whether one process of a peer runs all the rows, which saves its start.


WORKLOADS = Table("workloads", PEERS, {
    "train_tiny": 6, "train_mlp": 1.5, "train_cnn": 1.8, "train_lstm": 2, "train_transformer": 1.25,
    "train_pinn": 2.5, "hvp_tiny": 5, "hvp_mlp": 1.5, "dot3d": 1.05, "dot3d_grad": 1.4, "dot3d_rop": 1.3,
    "matmul_nt": 0.95, "gather": 3, "gather_grad": 7, "softmax_attention": 1.8, "softmax_classes": 2,
    "softmax_large": 1.7, "softmax_strided": 1.5, "cumsum": 5, "cumsum_strided": 3.5,
})  # fmt: skip
MODELS = Table("models", PEERS[:3], {
    "mlp_train:64,17,64,64,6": 7,
    "mlp_train:100,300,200,100,7": 2.5,
    "mlp_infer:1,24,256,256,4": 5,
    "resnet:32,32,32,2": 1.4,
    "mobilenet:16,24,28,6": 2,
    "attention:2,4,1024,64": 1.7,
    "gpt:8,128,128,2,2000": 1.6,
    "gru:16,100,20,96": 4,
    "gnn:5000,50000,64": 3,
    "mlp_hvp:77,50,100,100,5": 3,
    "sensitivities:12,64,64,8": 5,
    "poisson:256,20,64": 5,
    "neural_ode:16,50,3,48": 6,
    "rollout:1000": 1.5,
    "gaussian_process:500,4": 1.8,
    "softmax:999,1001": 1.7,
    "cumsum:300000,7": 5,
    "gathered:7,300,500,200": 6,
    "dot3d:37,41,43,29,31": 1.7,
}, tolerance=2e-3, shares_process=True)  # fmt: skip
MORE_MODELS = MODELS._replace(title="more_models", targets={
    "unet:8,16,64": 1, "experts:2048,128,256,8": 1, "kalman:200,8,4": 1, "kmeans:20000,32,64": 1,
    "counts:100000,16": 1, "nbody:2000": 1,
})  # fmt: skip
SCIENCE = MODELS._replace(title="science", peers=["jax"], targets={
    "sparse_hessian:10000": 2, "equilibrium:64,128": 2, "hierarchical:919,85": 2, "hierarchical:100000,1000": 2,
})  # fmt: skip
# JAX compiles whole loops and vmaps.
SMALL_WORK = Table(
    "small_work", ["jax"], {"rollout": 1.5, "nested_descent": 1.2, "leapfrog": 1.2, "camera_jacobians": 2}
)
# JAX would compile each of hundreds of sizes. A time covers a whole series of calls.
MANY_SIZES = Table("many_sizes", PEERS[:2], {"lstm_lengths": 2, "gnn_sizes": 2, "decode_cache": 2})
TABLES = [WORKLOADS, MODELS, MORE_MODELS, SCIENCE, SMALL_WORK, MANY_SIZES]

PEERS_SCRIPT = str(Path(__file__).with_name("peers.py"))

# Peers allocate their results; without this, page faults would be most of their time.
PEER_ENV = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000", "MALLOC_ARENA_MAX": "1"}
PEER_ENV["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]


class Result(NamedTuple):
    """A line from workloads.cpp or peers.py. The least is the fastest."""

    microseconds: float
    first_ms: float
    norm: float
    projection: float

    def agrees_with(self, other: "Result", tolerance: float = WORKLOADS.tolerance) -> bool:
        most = tolerance * other.norm
        return abs(self.norm - other.norm) <= most and abs(self.projection - other.projection) <= most


def run(command: list[str], extra_env: dict[str, str]) -> dict[str, list[Result]]:
    """The results of each row that ran: one for each of its spellings."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | extra_env
    done = subprocess.run(command, env=env, check=False, capture_output=True, text=True)
    if done.returncode or not done.stdout:
        print("no result:", *command[-2:], done.stderr.strip()[-160:].replace("\n", " "), file=sys.stderr)
    results: dict[str, list[Result]] = {}
    for name, *figures in map(str.split, done.stdout.splitlines()):
        results.setdefault(name.split("/")[0], []).append(Result(*map(float, figures)))
    return results


def report(row: str, table: Table, ours: list[Result], theirs: dict[str, list[Result]]) -> float | None:
    """Prints the row. Returns Tenon's lead, if it and a peer ran and all the results agree."""
    best = {peer: min(results) for peer, results in theirs.items() if results}
    if not best:
        print(f"{row:30} NO PEER RAN", flush=True)
        return None
    fastest = min(best.values())
    everyone = [*best.items(), *(("tenon", result) for result in ours)]
    dissenters = dict.fromkeys(who for who, result in everyone if not result.agrees_with(fastest, table.tolerance))

    line = f"{row:30}" + "".join(f" {peer} {result.microseconds:.0f}" for peer, result in best.items())
    line += "".join(f" ({who} DISAGREES)" for who in dissenters)
    lead = None
    if ours and not dissenters:
        microseconds, first_ms = min(ours).microseconds, min(result.first_ms for result in ours)
        lead = fastest.microseconds / microseconds
        line += f" | tenon {microseconds:.1f} us, first result {first_ms:.1f} ms, lead {lead:.2f}"
    print(f"{line} (target {table.targets[row]})", flush=True)
    return lead


def race(rows: list[str], table: Table, tenon: str | None, peers: list[str], rounds: int) -> dict[str, float]:
    """Runs the rows in one process for each peer and round, and returns the leads of those that have one."""
    ours: dict[str, list[Result]] = {row: [] for row in rows}
    theirs: dict[str, dict[str, list[Result]]] = {row: {peer: [] for peer in peers} for row in rows}
    for _ in range(rounds):
        for row in rows:
            ours[row] += run([tenon, row], {}).get(row, []) if tenon else []
        for peer in peers:
            for row, results in run([sys.executable, "-B", PEERS_SCRIPT, peer, *rows], PEER_ENV).items():
                theirs[row][peer] += results
    return {row: lead for row in rows if (lead := report(row, table, ours[row], theirs[row])) is not None}


def race_table(table: Table, tenon: str | None, chosen_peers: list[str], rounds: int) -> list[str]:
    """Prints the table, and returns the rows that are short of their targets."""
    rows = list(table.targets)
    peers = [peer for peer in chosen_peers if peer in table.peers] or table.peers[:1]
    leads: dict[str, float] = {}
    for together in [rows] if table.shares_process else [[row] for row in rows]:
        leads |= race(together, table, tenon, peers, rounds)
    mean = statistics.geometric_mean(leads.values()) if leads else 0
    behind = sum(lead < 1 for lead in leads.values())
    print(f"{table.title}: geometric mean lead {mean:.2f} on {len(leads)} rows, behind on {behind}\n", flush=True)
    return [row for row in rows if leads.get(row, 0) < table.targets[row]]


def model_of(row: str) -> str:
    return row.partition(":")[0]


def rows_called(name: str, table: Table) -> dict[str, float]:
    """The rows of the table that a name on the command line picks, with their targets."""
    if name == table.title:
        return table.targets
    if any(name in other.targets for other in TABLES):
        return {row: target for row, target in table.targets.items() if row == name}
    of_model = {row: target for row, target in table.targets.items() if row.startswith(model_of(name) + ":")}
    return {name: 1} if of_model and name != model_of(name) else of_model


def main() -> int:
    listing = "\n".join(textwrap.fill(f"{t.title}: {' '.join(t.targets)}", 100, subsequent_indent="  ") for t in TABLES)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tenon", metavar="PROGRAM", help="workloads.cpp, built")
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("rows", nargs="*", default=[t.title for t in TABLES], help="or tables; default: all, as below")
    options = parser.parse_args()
    os.environ["TENON_DEVICE"] = "cpu"
    peers = options.peers.split(",")
    if unknown := [name for name in options.rows if not any(rows_called(name, table) for table in TABLES)]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from\n{listing}")
    if unknown := [peer for peer in peers if peer not in PEERS]:
        parser.error(f"there is no peer {unknown[0]!r}; choose from {' '.join(PEERS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    short: list[str] = []
    for table in TABLES:
        if targets := {row: target for name in options.rows for row, target in rows_called(name, table).items()}:
            short += race_table(table._replace(targets=targets), options.tenon, peers, options.rounds)
    print(f"{len(short)} short:", *short)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
