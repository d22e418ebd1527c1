#!/usr/bin/env python3
"""Times the benchmark workloads on one peer framework.

usage: peers.py torch|torch-compile|jax|pytensor [WORKLOAD | MODEL:SIZE,SIZE... ...]

Prints one line per workload: name, median microseconds per call, milliseconds from building the
function to its first result, and the norm and a projection of the results. workloads.cpp does the
same work on the same inputs in Tenon and prints the same line; race.py puts them side by side.
With TENON_DEVICE=cuda, PyTorch and JAX run on the GPU, without TF32, and each call waits for its results.
A name with a slash is a faster spelling of the same work that an expert would find by hand.
"""

import functools
import math
import statistics
import sys
import time

import many_sizes
import models
import more_models
import numpy as np
import small_work
from frameworks import PEERS
from noise import labels, noise
from recipes import along, dense_shapes, hvp, mlp, weights
from science import equilibrium, hierarchical, sparse_hessian


def train_tiny(B):
    def loss(p, x, y):
        return ((mlp(p, x, B.tanh) - y) ** 2).mean()

    return B.trainer(loss, weights(dense_shapes(2, 32, 32, 1)), [noise((32, 2), 1), noise((32, 1), 2)])


def train_mlp(B):
    def loss(p, x, y):
        return B.cross_entropy(mlp(p, x, B.relu), y)

    data = [noise((128, 784), 1), labels(128, 10, 2)]
    return B.trainer(loss, weights(dense_shapes(784, 256, 128, 10)), data)


def train_cnn(B, layer="conv_pool"):
    def loss(p, x, y):
        x = getattr(B, layer)(getattr(B, layer)(x, p[0], p[1]), p[2], p[3])
        return B.cross_entropy(mlp(p[4:], x.reshape((64, 512)), B.relu), y)

    shapes = [(16, 1, 5, 5), (16,), (32, 16, 5, 5), (32,), *dense_shapes(512, 128, 10)]
    return B.trainer(loss, weights(shapes), [noise((64, 1, 28, 28), 1), labels(64, 10, 2)])


def train_lstm(B):
    def loss(p, xs, y):
        return B.cross_entropy(B.lstm(xs, *p[:3]) @ p[3] + p[4], y)

    shapes = [(28, 256), (64, 256), (256,), (64, 10), (10,)]
    return B.trainer(loss, weights(shapes), [noise((28, 32, 28), 1), labels(32, 10, 2)])


def train_transformer(B):
    def loss(p, x, y):
        normed = B.layer_norm(x)
        q, k, v = (B.permute((normed @ w).reshape((8, 64, 4, 32)), (0, 2, 1, 3)) for w in p[:3])
        x = x + B.permute(B.attention(q, k, v), (0, 2, 1, 3)).reshape((8, 64, 128)) @ p[3]
        x = x + mlp(p[4:], B.layer_norm(x), B.gelu)
        return ((x - y) ** 2).mean()

    shapes = [(128, 128)] * 4 + dense_shapes(128, 512, 128)
    return B.trainer(loss, weights(shapes), [noise((8, 64, 128), 1), noise((8, 64, 128), 2)])


def train_pinn(B):
    """Burgers' residual: third-order derivatives of the network in all."""

    def loss(p, x, t):
        one = B.ones_like(x)

        def u(x, t):
            return mlp(p, B.concatenate([x, t], 1), B.tanh)

        def u_x(x):
            return B.jvp(lambda x: u(x, t), (x,), (one,))[1]

        value, u_t = B.jvp(lambda t: u(x, t), (t,), (one,))
        slope, u_xx = B.jvp(u_x, (x,), (one,))
        return ((u_t + value * slope - u_xx / 100) ** 2).mean()

    data = [noise((1024, 1), 1), noise((1024, 1), 2)]
    return B.trainer(loss, weights(dense_shapes(2, 32, 32, 32, 1)), data)


def dot3d(kind):
    def build(B):
        def dot(x, y):
            return B.tensordot(x, y, ([2], [1]))

        forms = {
            "value": lambda x, y, u, v: [dot(x, y)],
            "grad": lambda x, y, u, v: B.grad(lambda p: (dot(*p) ** 3).sum())([x, y]),
            "rop": lambda x, y, u, v: [B.jvp(dot, (x, y), (u, v))[1]],
        }
        return B.function(forms[kind], [noise((50, 50, 50), s, dtype=np.float64) for s in (1, 2, 3, 4)])

    return build


def gather(kind, spelling="gathered"):
    """out[k, i] = sum_j W[a[k], i, j] * x[k, j]. Peers also get the hand-rewritten spelling."""

    def build(B):
        def f(w, a, x):
            if spelling == "gathered":
                return B.einsum("kij,kj->ki", w[a], x)
            return B.tensordot(x, w, ([1], [2]))[np.arange(64), a]

        forms = {
            "value": lambda w, a, x: [f(w, a, x)],
            "grad": lambda w, a, x: B.grad(lambda p: (f(p[0], a, p[1]) ** 2).sum())([w, x]),
        }
        return B.function(forms[kind], [noise((18, 1024, 1024), 1, 1 / 32), labels(64, 18, 2), noise((64, 1024), 3)])

    return build


def matmul_nt(B):
    return B.function(lambda a, b: [a @ b.T], [noise((1000, 1000), 1), noise((1000, 1000), 2)])


def in_jax(make, *shapes, **options):
    data = [noise(shape, seed, dtype=np.float64) for seed, shape in enumerate(shapes, 1)]
    return lambda B: B.function(make(B.jax, **options), data)


WORKLOADS = {
    "train_tiny": train_tiny,
    "train_mlp": train_mlp,
    "train_cnn": train_cnn,
    "train_cnn/by_hand": lambda B: train_cnn(B, "conv_pool_by_hand"),
    "train_lstm": train_lstm,
    "train_transformer": train_transformer,
    "train_pinn": train_pinn,
    "hvp_tiny": hvp((8, 32, 32, 4), 32),
    "hvp_mlp": hvp((784, 256, 128, 10), 128),
    "dot3d": dot3d("value"),
    "dot3d_grad": dot3d("grad"),
    "dot3d_rop": dot3d("rop"),
    "matmul_nt": matmul_nt,
    "gather": gather("value"),
    "gather/by_hand": gather("value", "by_hand"),
    "gather_grad": gather("grad"),
    "gather_grad/by_hand": gather("grad", "by_hand"),
    "softmax_attention": along("softmax", (2048, 64), 1),
    "softmax_classes": along("softmax", (32, 16384), 1),
    "softmax_large": along("softmax", (2048, 16384), 1),
    "softmax_strided": along("softmax", (32, 256, 128), 1),
    "cumsum": along("cumsum", (1 << 20,), 0),
    "cumsum_large": along("cumsum", (1 << 26,), 0),
    "cumsum_strided": along("cumsum", (8, 16, 128, 64), 2),
    "rollout": lambda B: models.rollout(B, 1000),
    "nested_descent": in_jax(small_work.nested_descent, (2,), (2,)),
    "leapfrog": in_jax(small_work.leapfrog, (2,), (2,)),
    "camera_jacobians": in_jax(small_work.camera_jacobians, (30000, 15), (30000, 2), mode="jacrev"),
    "camera_jacobians/forward": in_jax(small_work.camera_jacobians, (30000, 15), (30000, 2), mode="jacfwd"),
    "lstm_lengths": many_sizes.lstm_lengths,
    "gnn_sizes": many_sizes.gnn_sizes,
    "decode_cache": many_sizes.decode_cache,
    "decode_cache/in_place": lambda B: many_sizes.decode_cache(B, in_place=True),
}
MODELS = models.MODELS | more_models.MODELS | sparse_hessian.MODELS | equilibrium.MODELS | hierarchical.MODELS


def measure(build, peer):
    """The results checked are the third call's, so they also cover the updates."""
    call = build(peer)
    call()
    first = time.perf_counter() - peer.started
    call()
    results = [np.asarray(y.cpu() if hasattr(y, "cpu") else y, np.float64) for y in call()]
    norm = math.sqrt(sum((y**2).sum() for y in results))
    projection = sum((y * noise(y.shape, 91, dtype=np.float64)).sum() for y in results)
    times, start = [], time.perf_counter()
    while len(times) < 5 or (time.perf_counter() - start < 0.7 and len(times) < 500):
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times) * 1e6, first * 1e3, norm, projection


def spellings(row):
    """The name and the builder of each way to write a row."""
    name, has_sizes, sizes = row.partition(":")
    for spelling, build in (MODELS if has_sizes else WORKLOADS).items():
        if spelling.split("/")[0] == name:
            numbers = [int(size) for size in sizes.split(",") if size]
            yield row + spelling.removeprefix(name), functools.partial(build_afresh, build, numbers)


def build_afresh(build, sizes, peer):
    peer.channels_last = False
    if peer.compiled:
        peer.t.compiler.reset()  # or a second row of one model would be compiled for dynamic shapes
    return build(peer, *sizes)


def main():
    peer = PEERS[sys.argv[1]]()
    for row in sys.argv[2:] or [name for name in WORKLOADS if "/" not in name]:
        for name, build in spellings(row):
            try:
                microseconds, first_ms, norm, projection = measure(build, peer)
                print(f"{name} {microseconds:.1f} {first_ms:.1f} {norm:.8g} {projection:.8g}", flush=True)
            except Exception as error:  # a peer that cannot do a workload drops out of that row
                print(f"{name}: {type(error).__name__}: {str(error)[:160]}", file=sys.stderr)


if __name__ == "__main__":
    main()
