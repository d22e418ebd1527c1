#!/usr/bin/env python3
"""Times the benchmark workloads on one peer framework.

usage: peers.py torch|torch-compile|jax|pytensor [WORKLOAD ...]

Prints one line per workload: name, median microseconds per call, milliseconds from building the
function to its first result, and the norm and a projection of the results. workloads.cpp does the
same work on the same inputs in Tenon and prints the same line; race.py puts them side by side.
With TENON_DEVICE=cuda, PyTorch and JAX run on the GPU, without TF32, and each call waits for its results.
A name with a slash is a faster spelling of the same work that an expert would find by hand.
"""

import functools
import itertools
import math
import os
import statistics
import sys
import time

import many_sizes
import numpy as np
import small_work
from noise import labels, noise

DEVICE = os.environ.get("TENON_DEVICE", "cpu")


def weights(shapes, seed=100):
    def fan_in(s):
        return math.prod(s[1:]) if len(s) == 4 else s[0]

    return [noise(s, seed + i, fan_in(s) ** -0.5) for i, s in enumerate(shapes)]


def dense_shapes(*widths):
    return [s for a, b in itertools.pairwise(widths) for s in ((a, b), (b,))]


class Torch:
    def __init__(self, compiled=False):
        import torch
        import torch.nn.functional as F

        self.t, self.F, self.compiled, self.device = torch, F, compiled, DEVICE
        self.tanh, self.relu, self.softmax = torch.tanh, torch.relu, torch.softmax
        self.cumsum, self.einsum, self.tensordot = torch.cumsum, torch.einsum, torch.tensordot
        self.cross_entropy, self.permute = F.cross_entropy, torch.permute
        self.grad, self.jvp = torch.func.grad, torch.func.jvp
        self.ones_like, self.concatenate = torch.ones_like, torch.cat
        torch.backends.cudnn.allow_tf32 = False
        torch.optim.Adam([torch.zeros(1, device=DEVICE)])  # pay for lazy imports before any clock starts

    def waited_for(self, call):
        def call_and_wait():
            results = call()
            self.t.cuda.synchronize()
            return results

        return call if DEVICE == "cpu" else call_and_wait

    def gelu(self, x):
        return self.F.gelu(x)

    def layer_norm(self, x):
        return self.F.layer_norm(x, x.shape[-1:])

    def attention(self, q, k, v):
        return self.F.scaled_dot_product_attention(q, k, v)

    def conv_pool(self, x, w, b):
        return self.F.max_pool2d(self.relu(self.F.conv2d(x, w, b)), 2)

    def conv_pool_by_hand(self, x, w, b):
        x, w = (t.contiguous(memory_format=self.t.channels_last) for t in (x, w))
        return self.relu(self.F.max_pool2d(self.F.conv2d(x, w, b), 2))

    def lstm(self, xs, wx, wh, b):
        zero = xs.new_zeros(1, xs.shape[1], wh.shape[0])
        flat = [wx.T.contiguous(), wh.T.contiguous(), b, self.t.zeros_like(b)]
        return self.t.lstm(xs, (zero, zero), flat, True, 1, 0.0, True, False, False)[1][0]

    def hvp(self, f, params, vs):
        if self.compiled:
            return self.jvp(self.grad(f), (params,), (vs,))[1]
        params = [p.detach().requires_grad_() for p in params]  # double backward is faster in eager
        grads = self.t.autograd.grad(f(params), params, create_graph=True)
        return self.t.autograd.grad(grads, params, vs)

    def function(self, f, args):
        self.started = time.perf_counter()
        args = [self.t.from_numpy(a).to(DEVICE) for a in args]
        f = self.t.compile(f) if self.compiled else f
        return self.waited_for(lambda: f(*args))

    def trainer(self, loss, params, data):
        self.started = time.perf_counter()
        params = [self.t.from_numpy(p).to(DEVICE).requires_grad_() for p in params]
        data = [self.t.from_numpy(d).to(DEVICE) for d in data]
        adam = self.t.optim.Adam(params, 1e-3, fused=True)
        loss = self.t.compile(loss) if self.compiled else loss

        def step():
            adam.zero_grad()
            value = loss(params, *data)
            value.backward()
            adam.step()
            return [value.detach()]

        return self.waited_for(step)


class Spelled:
    """The layers and Adam, spelled out for the peers that compile whole graphs."""

    def ones_like(self, x):
        return self.np.ones_like(x)

    def concatenate(self, xs, axis):
        return self.np.concatenate(xs, axis)

    def layer_norm(self, x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / self.np.sqrt((centred**2).mean(-1, keepdims=True) + np.float32(1e-5))

    def attention(self, q, k, v):
        scores = q @ self.permute(k, (0, 1, 3, 2)) * np.float32(32**-0.5)
        return self.softmax(scores, -1) @ v

    def cross_entropy(self, logits, y):
        return -self.log_softmax(logits, -1)[self.np.arange(y.shape[0]), y].mean()

    def lstm_cell(self, gates, c):
        i, f, g, o = (gates[:, 64 * n : 64 * (n + 1)] for n in range(4))
        c = self.sigmoid(f) * c + self.sigmoid(i) * self.tanh(g)
        return self.sigmoid(o) * self.tanh(c), c

    def adam(self, p, g, m, v, t):
        f = np.float32
        m, v = f(0.9) * m + f(0.1) * g, f(0.999) * v + f(0.001) * g * g
        rate, unbias = f(1e-3) / (1 - f(0.9) ** t), 1 / (1 - f(0.999) ** t)
        return p - rate * m / (self.np.sqrt(v * unbias) + f(1e-8)), m, v


class Jax(Spelled):
    def __init__(self):
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_platforms", DEVICE)
        jax.config.update("jax_enable_x64", True)
        if DEVICE != "cpu":
            jax.config.update("jax_default_matmul_precision", "highest")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        jax.jit(jnp.negative)(1.0)  # start the back end before any clock starts
        self.jax, self.np, self.grad, self.jvp = jax, jnp, jax.grad, jax.jvp
        self.tanh, self.relu, self.sigmoid = jnp.tanh, jax.nn.relu, jax.nn.sigmoid
        self.softmax, self.log_softmax = jax.nn.softmax, jax.nn.log_softmax
        self.cumsum, self.einsum, self.tensordot = jnp.cumsum, jnp.einsum, jnp.tensordot
        self.permute, self.gelu = jnp.transpose, functools.partial(jax.nn.gelu, approximate=False)

    def conv_pool(self, x, w, b):
        y = self.relu(self.jax.lax.conv(x, w, (1, 1), "VALID") + b[:, None, None])
        window = (1, 1, 2, 2)
        return self.jax.lax.reduce_window(y, -np.inf, self.jax.lax.max, window, window, "VALID")

    def conv_pool_by_hand(self, x, w, b):
        layout = ("NHWC", "OIHW", "NHWC")
        y = self.jax.lax.conv_general_dilated(x.transpose(0, 2, 3, 1), w, (1, 1), "VALID", None, None, layout)
        n, h, _, c = y.shape
        return self.relu(y.reshape(n, h // 2, 2, h // 2, 2, c).max((2, 4)) + b).transpose(0, 3, 1, 2)

    def lstm(self, xs, wx, wh, b):
        zero = self.np.zeros((32, 64), np.float32)

        def step(state, projected):
            return self.lstm_cell(projected + state[0] @ wh, state[1]), None

        return self.jax.lax.scan(step, (zero, zero), xs @ wx + b)[0][0]

    def hvp(self, f, params, vs):
        return self.jvp(self.grad(f), (params,), (vs,))[1]

    def function(self, f, args):
        self.started = time.perf_counter()
        f, args = self.jax.jit(f), self.jax.device_put(args)
        return lambda: self.jax.block_until_ready(f(*args))

    def trainer(self, loss, params, data):
        self.started = time.perf_counter()

        @functools.partial(self.jax.jit, donate_argnums=0)
        def update(state, *data):
            ps, ms, vs, t = state
            value, gs = self.jax.value_and_grad(loss)(ps, *data)
            new = [self.adam(*each, t + 1) for each in zip(ps, gs, ms, vs, strict=True)]
            return (*map(list, zip(*new, strict=True)), t + 1), value

        zeros = [[np.zeros_like(p) for p in params] for _ in range(2)]
        state, data = self.jax.device_put(((params, *zeros, np.float32(0)), data))

        def step():
            nonlocal state
            state, value = update(state, *data)
            return [value.block_until_ready()]

        return step


class PyTensor(Spelled):
    def __init__(self):
        import pytensor
        import pytensor.tensor as pt

        self.p, self.np = pytensor, pt
        self.tanh, self.sigmoid, self.permute = pt.tanh, pt.sigmoid, pt.transpose
        self.softmax, self.log_softmax = pt.special.softmax, pt.special.log_softmax
        self.cumsum, self.einsum, self.tensordot = pt.cumsum, pt.einsum, pt.tensordot

    def relu(self, x):
        return self.np.maximum(x, np.float32(0))

    def gelu(self, x):
        return x * np.float32(0.5) * (1 + self.np.erf(x * np.float32(2**-0.5)))

    def conv_pool(self, x, w, b):
        raise NotImplementedError("not written for this peer")

    conv_pool_by_hand = conv_pool

    def lstm(self, xs, wx, wh, b):
        zero = self.np.zeros((32, 64), "float32")
        (hs, _), _ = self.p.scan(
            lambda projected, h, c: self.lstm_cell(projected + h @ wh, c), [xs @ wx + b], [zero, zero]
        )
        return hs[-1]

    def grad(self, f):
        return lambda xs: self.p.grad(f(xs), xs)

    def jvp(self, f, xs, ts):
        y = f(*xs)
        return y, self.p.gradient.Rop(y, list(xs), list(ts))

    def hvp(self, f, params, vs):
        return self.p.gradient.hessian_vector_product(f(params), params, vs)

    def shared(self, arrays):
        return [self.p.shared(a, shape=a.shape) for a in arrays]

    def function(self, f, args):
        self.started = time.perf_counter()
        return self.p.function([], [self.p.Out(y, borrow=True) for y in f(*self.shared(args))])

    def trainer(self, loss, params, data):
        self.started = time.perf_counter()
        ms, vs = (self.shared([np.zeros_like(p) for p in params]) for _ in range(2))
        ps, t = self.shared(params), self.p.shared(np.float32(0))
        value, updates = loss(ps, *self.shared(data)), [(t, t + 1)]
        for p, g, m, v in zip(ps, self.p.grad(value, ps), ms, vs, strict=True):
            new = self.adam(p, g, m, v, t + 1)
            updates += [(old, n.astype("float32")) for old, n in zip((p, m, v), new, strict=True)]
        return self.p.function([], [value], updates=updates)


def mlp(p, x, activation):
    for i in range(0, len(p) - 2, 2):
        x = activation(x @ p[i] + p[i + 1])
    return x @ p[-2] + p[-1]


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


def hvp(widths, batch):
    def build(B):
        shapes = dense_shapes(*widths)
        n = len(shapes)

        def f(x, y, *pv):
            return B.hvp(lambda p: B.cross_entropy(mlp(p, x, B.tanh), y), list(pv[:n]), list(pv[n:]))

        data = [noise((batch, widths[0]), 1), labels(batch, widths[-1], 2)]
        return B.function(f, data + weights(shapes) + weights(shapes, 200))

    return build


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


def along(op, shape, axis):
    return lambda B: B.function(lambda x: [getattr(B, op)(x, axis)], [noise(shape, 1, 4.0)])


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
    "rollout": in_jax(small_work.rollout, (1000,)),
    "nested_descent": in_jax(small_work.nested_descent, (2,), (2,)),
    "leapfrog": in_jax(small_work.leapfrog, (2,), (2,)),
    "camera_jacobians": in_jax(small_work.camera_jacobians, (30000, 15), (30000, 2), mode="jacrev"),
    "camera_jacobians/forward": in_jax(small_work.camera_jacobians, (30000, 15), (30000, 2), mode="jacfwd"),
    "lstm_lengths": many_sizes.lstm_lengths,
    "gnn_sizes": many_sizes.gnn_sizes,
    "decode_cache": many_sizes.decode_cache,
    "decode_cache/in_place": lambda B: many_sizes.decode_cache(B, in_place=True),
}
PEERS = {"torch": Torch, "torch-compile": lambda: Torch(True), "jax": Jax, "pytensor": PyTensor}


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


def main():
    peer, wanted = PEERS[sys.argv[1]](), sys.argv[2:]
    for name, build in WORKLOADS.items():
        if wanted and name.split("/")[0] not in wanted:
            continue
        try:
            microseconds, first_ms, norm, projection = measure(build, peer)
            print(f"{name} {microseconds:.1f} {first_ms:.1f} {norm:.8g} {projection:.8g}", flush=True)
        except Exception as error:  # a peer that cannot do a workload drops out of that row
            print(f"{name}: {type(error).__name__}: {str(error)[:160]}", file=sys.stderr)


if __name__ == "__main__":
    main()
