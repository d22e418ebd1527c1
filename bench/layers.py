"""Prints the milliseconds of layers and losses with their gradients, in Tenon and in eager PyTorch, as a table.

usage: layers.py PROGRAM

PROGRAM is bench/layers. OMP_NUM_THREADS sets the threads of both.
"""

import importlib
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from noise import labels, noise
from orthogonal import microseconds_of

# By name, since it is not installed with the linters.
torch = importlib.import_module("torch")
nn, F = torch.nn, torch.nn.functional

WORDS, NODES = 50257, 20000
IMAGE, TOKENS, LOGITS, MESSAGES = (16, 64, 32, 32), (2048, 768), (256, WORDS), (200000, 32)


def segment_sum(x: Any, ids: Any) -> Any:
    return x.new_zeros(NODES, x.shape[1]).scatter_add_(0, ids[:, None].expand_as(x), x)


def segment_max(x: Any, ids: Any) -> Any:
    return x.new_full((NODES, x.shape[1]), -torch.inf).scatter_reduce_(0, ids[:, None].expand_as(x), x, "amax")


def segment_softmax(x: Any, ids: Any) -> Any:
    powers = (x - segment_max(x.detach(), ids).index_select(0, ids)).exp()
    return powers / segment_sum(powers, ids).index_select(0, ids)


def cases() -> dict[str, tuple[tuple[int, ...], Callable[[Any], Any]]]:
    targets, edges, scored = (torch.from_numpy(labels(*n, 2)) for n in [(256, WORDS), (200000, NODES), (800000, NODES)])
    padded, weight = torch.where(targets < WORDS // 4, -100, targets), 1 + torch.arange(WORDS).cos()
    return {
        "leaky_relu": (TOKENS, F.leaky_relu),
        "elu": (TOKENS, F.elu),
        "gelu_tanh": (TOKENS, nn.GELU("tanh")),
        "RMSNorm": (TOKENS, nn.RMSNorm(768)),
        "GroupNorm": (IMAGE, nn.GroupNorm(8, 64)),
        "Upsample nearest 2": (IMAGE, nn.Upsample(scale_factor=2)),
        "Upsample linear 2": (IMAGE, nn.Upsample(scale_factor=2, mode="bilinear")),
        "Upsample linear 1.5": (IMAGE, nn.Upsample(scale_factor=1.5, mode="bilinear")),
        "segment_sum": (MESSAGES, lambda x: segment_sum(x, edges)),
        "segment_max": (MESSAGES, lambda x: segment_max(x, edges)),
        "segment_softmax": ((800000, 4), lambda x: segment_softmax(x, scored)),
        "cross_entropy": (LOGITS, lambda x: F.cross_entropy(x, targets)),
        "cross_entropy ignored": (LOGITS, lambda x: F.cross_entropy(x, padded)),
        "cross_entropy smoothed": (LOGITS, lambda x: F.cross_entropy(x, padded, weight, label_smoothing=0.1)),
        "huber_loss": (TOKENS, lambda x: F.huber_loss(x, torch.tensor(0.5).expand_as(x))),
        "kl_div": (
            TOKENS,
            lambda x: F.kl_div(x.log_softmax(1), (x.detach() / 2).softmax(1), reduction="sum") / x.numel(),
        ),
    }


def time_in_pytorch(shape: tuple[int, ...], run: Any) -> float:
    x = torch.from_numpy(noise(shape, 1, 3)).requires_grad_()
    wrt = [x, *(run.parameters() if isinstance(run, nn.Module) else [])]
    cotangent = torch.rand_like(run(x))
    return microseconds_of(lambda: torch.autograd.grad(run(x), wrt, cotangent))


def main(program: str) -> None:
    print("| With its gradient | Operand | Tenon | PyTorch |\n|---|---|---|---|")
    peers = cases()
    for line in subprocess.check_output([program], text=True).splitlines():
        name, ours, _ = line.split("\t")
        shape, run = peers[name]
        print(f"| {name} | {list(shape)} | {float(ours) / 1000:.2f} | {time_in_pytorch(shape, run) / 1000:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1])
