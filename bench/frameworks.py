"""PyTorch, JAX and PyTensor behind one set of names, so that each workload is written once. It calls its peer `B`."""

import functools
import os
import time

import numpy as np

DEVICE = os.environ.get("TENON_DEVICE", "cpu")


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
        self.np, self.silu, self.vmap = torch, F.silu, torch.func.vmap
        self.jacobian, self.hessian = torch.func.jacrev, torch.func.hessian
        self.lgamma, self.rsqrt, self.top_k, self.one_hot = torch.lgamma, torch.rsqrt, torch.topk, F.one_hot
        self.channels_last = False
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

    def image(self, x):
        return x.contiguous(memory_format=self.t.channels_last) if self.channels_last else x

    def conv(self, x, w, padding=0, groups=1):
        return self.F.conv2d(x, self.image(w), padding=padding, groups=groups)

    def batch_norm(self, x, scale, shift):
        return self.F.batch_norm(x, None, None, 1 + scale, shift, training=True)

    def image_mean(self, x):
        return x.mean((2, 3))

    def causal_attention(self, q, k, v):
        return self.F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def rows(self, x, positions):
        return self.F.embedding(positions, x)

    def add_at(self, x, positions, values):
        return x.index_add(0, positions, values)

    def gru(self, xs, wx, wh, bx, bh):
        flat = [wx.T.contiguous(), wh.T.contiguous(), bx, bh]
        return self.t.gru(xs, xs.new_zeros(1, xs.shape[1], wh.shape[0]), flat, True, 1, 0.0, True, False, False)[0]

    def scan(self, step, carry, items, length):
        if self.compiled:
            raise NotImplementedError("an unrolled loop takes minutes to compile")
        outputs = []
        for item in [None] * length if items is None else items:
            carry, output = step(carry, item)
            outputs.append(output)
        return carry, None if output is None else self.t.stack(outputs)

    def eye(self, n, like):
        return self.t.eye(n, dtype=like.dtype)

    def conv_bias(self, x, w, b, padding=0):
        return self.F.conv2d(x, self.image(w), b, padding=padding)

    def halve_image(self, x):
        return self.F.max_pool2d(x, 2)

    def double_image(self, x, w):
        return self.F.conv_transpose2d(x, self.image(w), stride=2)

    def join_channels(self, x, y):
        return self.t.cat([x, y], 1)

    def solve_lower(self, factor, y):
        return self.t.linalg.solve_triangular(factor, y, upper=False)

    def zeros(self, shape, like):
        return like.new_zeros(shape)

    def argmin(self, x, axis):
        return x.min(axis).indices  # faster than torch.argmin

    def hvp(self, f, params, vs):
        if self.compiled:
            return self.jvp(self.grad(f), (params,), (vs,))[1]
        params = [p.detach().requires_grad_() for p in params]  # double backward is faster in eager
        grads = self.t.autograd.grad(f(params), params, create_graph=True)
        return self.t.autograd.grad(grads, params, vs)

    def value_and_grad(self, f):
        return lambda *args: self.t.func.grad_and_value(f)(*args)[::-1]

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

    compiled = False  # by torch.compile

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
        self.silu, self.vmap, self.jacobian, self.hessian = jax.nn.silu, jax.vmap, jax.jacrev, jax.hessian
        self.lgamma, self.rsqrt, self.top_k = jax.lax.lgamma, jax.lax.rsqrt, jax.lax.top_k
        self.one_hot, self.value_and_grad = functools.partial(jax.nn.one_hot, dtype=np.int32), jax.value_and_grad
        self.channels_last = False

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

    def image(self, x):
        return x.transpose(0, 2, 3, 1) if self.channels_last else x

    def conv(self, x, w, padding=0, groups=1):
        layout = "NHWC" if self.channels_last else "NCHW"
        return self.jax.lax.conv_general_dilated(
            x, w, (1, 1), [(padding, padding)] * 2, None, None, (layout, "OIHW", layout), groups
        )

    def batch_norm(self, x, scale, shift):
        axes, shape = ((0, 1, 2), (-1,)) if self.channels_last else ((0, 2, 3), (-1, 1, 1))
        normal = (x - x.mean(axes, keepdims=True)) * self.jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)
        return normal * (1 + scale).reshape(shape) + shift.reshape(shape)

    def image_mean(self, x):
        return x.mean((1, 2) if self.channels_last else (2, 3))

    def causal_attention(self, q, k, v):
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        return self.softmax(self.np.where(self.np.tri(q.shape[-2], dtype=bool), scores, -np.inf), -1) @ v

    def rows(self, x, positions):
        return x[positions]

    def add_at(self, x, positions, values):
        return x.at[positions].add(values)

    def gru(self, xs, wx, wh, bx, bh):
        def cell(h, projected):
            a, b = self.np.split(projected, 3, 1), self.np.split(h @ wh + bh, 3, 1)
            keep = self.sigmoid(a[1] + b[1])
            h = (1 - keep) * self.tanh(a[2] + self.sigmoid(a[0] + b[0]) * b[2]) + keep * h
            return h, h

        return self.jax.lax.scan(cell, self.np.zeros((xs.shape[1], wh.shape[0]), xs.dtype), xs @ wx + bx)[1]

    def scan(self, step, carry, items, length):
        return self.jax.lax.scan(step, carry, items, length)

    def eye(self, n, like):
        return self.np.eye(n, dtype=like.dtype)

    def conv_bias(self, x, w, b, padding=0):
        return self.conv(x, w, padding) + (b if self.channels_last else b[:, None, None])

    def halve_image(self, x):
        if self.channels_last:
            n, h, w, c = x.shape
            return x.reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))
        return self.jax.lax.reduce_window(x, -np.inf, self.jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")

    def double_image(self, x, w):
        """A transposed convolution whose windows do not overlap is one product."""
        if self.channels_last:
            return self.einsum("nhwi,ioab->nhawbo", x, w).reshape(len(x), 2 * x.shape[1], 2 * x.shape[2], -1)
        return self.einsum("nihw,ioab->nohawb", x, w).reshape(len(x), -1, 2 * x.shape[2], 2 * x.shape[3])

    def join_channels(self, x, y):
        return self.np.concatenate([x, y], 3 if self.channels_last else 1)

    def solve_lower(self, factor, y):
        return self.jax.scipy.linalg.solve_triangular(factor, y, lower=True)

    def zeros(self, shape, like):
        return self.np.zeros(shape, like.dtype)

    def argmin(self, x, axis):
        return x.argmin(axis)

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


PEERS = {"torch": Torch, "torch-compile": lambda: Torch(True), "jax": Jax, "pytensor": PyTensor}
