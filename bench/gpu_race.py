#!/usr/bin/env python3
"""Runs Tenon on a GPU beside PyTorch, JAX, cuDNN's softmax and a device copy. tools/gpu-check calls this.

Every time is that of a call and the wait for its results. The exit status is 0 if every target is reached.
"""

import argparse
import os
import sys

from race import PEERS_SCRIPT, Result, run

# For each workload, the least that a rival's time over Tenon's may be.
TARGETS: dict[str, dict[str, float]] = {
    "softmax_large": {"copy": 0.85, "cudnn": 1},
    "softmax_attention": {"cudnn": 1},
    "softmax_classes": {"cudnn": 1},
    "cumsum_large": {"copy": 0.85},
    "cumsum": {"torch": 1},
    "gather": {},
    "gather_grad": {"torch": 3, "jax": 3},
    "train_tiny": {"torch": 3, "jax": 1},
    "train_mlp": {"torch": 3, "jax": 1},
    "hvp_mlp": {"torch": 3, "jax": 1},
}
MOST_MICROSECONDS: dict[str, float] = {"gather": 60}
BASELINE_SHAPES: dict[str, tuple[int, int]] = {
    "softmax_large": (2048, 16384),
    "softmax_attention": (2048, 64),
    "softmax_classes": (32, 16384),
    "cumsum_large": (1, 1 << 26),
}
LIBRARIES = os.environ.get("TENON_LIBRARY_PATH", os.environ.get("LD_LIBRARY_PATH", ""))


def best_of(results: dict[str, list[Result]]) -> Result | None:
    return min((result for spellings in results.values() for result in spellings), default=None)


def time_program(*command: str) -> Result | None:
    """Only our programs get the bundle's libraries, which may be older than those that the peers need."""
    return best_of(run(list(command), {"TENON_DEVICE": "cuda", "LD_LIBRARY_PATH": LIBRARIES}))


def time_peer(peer: str, workload: str, device: str) -> Result | None:
    return best_of(run([sys.executable, "-B", PEERS_SCRIPT, peer, workload], {"TENON_DEVICE": device}))


def race(workload: str, programs: str, peer_device: str) -> bool:
    """Prints the workload's row, and says whether it reached its targets."""
    ours = time_program(os.path.join(programs, "workloads"), workload)
    if ours is None:
        print(f"{workload:18} DID NOT RUN", flush=True)
        return False
    row, targets = f"{workload:18} tenon {ours.microseconds:.1f} us", TARGETS[workload]
    reached = ours.microseconds <= MOST_MICROSECONDS.get(workload, ours.microseconds)
    if workload in MOST_MICROSECONDS:
        row += f" (target {MOST_MICROSECONDS[workload]})"
    for rival in dict.fromkeys(["torch", "jax", *targets]):
        if rival in ("torch", "jax"):
            theirs = time_peer(rival, workload, peer_device)
            if theirs and not ours.agrees_with(theirs):
                row, reached = f"{row} | DISAGREES with {rival}", False
        else:
            shape = map(str, BASELINE_SHAPES[workload])
            theirs = time_program(os.path.join(programs, "gpu_baselines"), rival, *shape)
        lead = theirs.microseconds / ours.microseconds if theirs else 0
        row += f" | {rival} {theirs.microseconds:.1f} us, lead {lead:.2f}" if theirs else f" | {rival} DID NOT RUN"
        row += f" (target {targets[rival]})" if rival in targets else ""
        reached &= lead >= targets.get(rival, 0)
    print(row, flush=True)
    return reached


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", help="the directory with workloads and gpu_baselines")
    parser.add_argument("workloads", nargs="*", default=list(TARGETS), help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--peer-device", choices=["cuda", "cpu"], default="cuda", help="cpu is for a rehearsal")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.workloads if name not in TARGETS]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {' '.join(TARGETS)}")
    short = [name for name in options.workloads if not race(name, options.programs, options.peer_device)]
    print(f"{len(short)} short:", *short)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
