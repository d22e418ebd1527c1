#!/usr/bin/env python3
"""Runs Tenon and its peers on the same work, in turns, and prints Tenon's lead over the best of them.

Run this with a Python that has the peers; `./run bench` installs one and passes its arguments on.
Each time is the best of the rounds' medians. The exit status is 0 if every row reaches its target.
Peers are called from Python, which is much of their time on the two tiny rows.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# The best peer's time over Tenon's.
TARGETS: dict[str, float] = {
    "train_tiny": 6, "train_mlp": 1.5, "train_cnn": 1.8, "train_lstm": 2, "train_transformer": 1.25,
    "train_pinn": 2.5, "hvp_tiny": 5, "hvp_mlp": 1.5, "dot3d": 1.05, "dot3d_grad": 1.4, "dot3d_rop": 1.3,
    "matmul_nt": 0.95, "gather": 3, "gather_grad": 7, "softmax_attention": 1.8, "softmax_classes": 2,
    "softmax_large": 1.7, "softmax_strided": 1.5, "cumsum": 5, "cumsum_strided": 3.5,
}  # fmt: skip
# Work on small values races JAX alone, which compiles whole loops and vmaps. These rows stay out of the mean.
JAX_TARGETS: dict[str, float] = {"rollout": 1.5, "nested_descent": 1.2, "leapfrog": 1.2, "camera_jacobians": 2}
# Work at many sizes races PyTorch alone, since JAX would compile each of hundreds of sizes. A time covers a whole
# series of calls. These rows stay out of the mean too.
TORCH_TARGETS: dict[str, float] = {"lstm_lengths": 2, "gnn_sizes": 2, "decode_cache": 2}
ALL_TARGETS = TARGETS | JAX_TARGETS | TORCH_TARGETS

PEERS = ["torch", "torch-compile", "jax", "pytensor"]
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

    def agrees_with(self, other: "Result") -> bool:
        tolerance = 1e-3 * other.norm
        return abs(self.norm - other.norm) <= tolerance and abs(self.projection - other.projection) <= tolerance


def run(command: list[str], extra_env: dict[str, str]) -> list[Result]:
    """One process a workload, so that no peer carries state over."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | extra_env
    done = subprocess.run(command, env=env, check=False, capture_output=True, text=True)
    if not done.stdout:
        print("no result:", *command[-2:], done.stderr.strip()[-160:].replace("\n", " "), file=sys.stderr)
    return [Result(*map(float, line.split()[1:])) for line in done.stdout.splitlines()]


def peers_for(workload: str, chosen: list[str]) -> list[str]:
    if workload in TORCH_TARGETS:
        return [peer for peer in chosen if peer.startswith("torch")] or ["torch"]
    return ["jax"] if workload in JAX_TARGETS else chosen


def race(workload: str, tenon: str | None, peers: list[str], rounds: int) -> float | None:
    """Prints the workload's row. Returns Tenon's lead, if it ran and all the results agree."""
    ours: list[Result] = []
    theirs: dict[str, list[Result]] = {peer: [] for peer in peers_for(workload, peers)}
    for _ in range(rounds):
        ours += run([tenon, workload], {}) if tenon else []
        for peer, results in theirs.items():
            results += run([sys.executable, "-B", PEERS_SCRIPT, peer, workload], PEER_ENV)

    best = {peer: min(results) for peer, results in theirs.items() if results}
    if not best:
        sys.exit(f"no peer ran {workload}")
    fastest = min(best.values())
    everyone = [*best.items(), *(("tenon", result) for result in ours)]
    dissenters = dict.fromkeys(who for who, result in everyone if not result.agrees_with(fastest))

    row = f"{workload:18}" + "".join(f" {peer} {result.microseconds:.0f}" for peer, result in best.items())
    row += "".join(f" ({who} DISAGREES)" for who in dissenters)
    lead = None
    if ours and not dissenters:
        microseconds, first_ms = min(ours).microseconds, min(result.first_ms for result in ours)
        lead = fastest.microseconds / microseconds
        row += f" | tenon {microseconds:.1f} us, first result {first_ms:.1f} ms, lead {lead:.2f}"
    print(f"{row} (target {ALL_TARGETS[workload]})", flush=True)
    return lead


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tenon", metavar="PROGRAM", help="workloads.cpp, built")
    parser.add_argument("--peers", default=",".join(PEERS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("workloads", nargs="*", default=list(ALL_TARGETS), help=f"default: {' '.join(ALL_TARGETS)}")
    options = parser.parse_args()
    os.environ["TENON_DEVICE"] = "cpu"
    peers = options.peers.split(",")
    for kind, names, known in ("workload", options.workloads, list(ALL_TARGETS)), ("peer", peers, PEERS):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"there is no {kind} {unknown[0]!r}; choose from {' '.join(known)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    outcomes = {name: race(name, options.tenon, peers, options.rounds) for name in options.workloads}
    leads = {name: lead for name, lead in outcomes.items() if lead is not None}
    short = [name for name in outcomes if leads.get(name, 0) < ALL_TARGETS[name]]
    leads = {name: lead for name, lead in leads.items() if name in TARGETS}
    mean = statistics.geometric_mean(leads.values()) if leads else 0
    print(f"geometric mean lead {mean:.2f} on {len(leads)} rows; {len(short)} short:", *short)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
