"""The work of models.cpp on a peer. Each function takes the peer and the sizes, and gives the call to time."""

import numpy as np
from noise import labels, noise
from recipes import along, channels_last, dense_shapes, hvp, mlp, mse, weights


def mlp_train(B, batch, *widths):
    data = [noise((batch, widths[0]), 1), noise((batch, widths[-1]), 2)]
    return B.trainer(lambda p, x, y: mse(mlp(p, x, B.tanh), y), weights(dense_shapes(*widths)), data)


def mlp_infer(B, batch, *widths):
    return B.function(
        lambda x, *p: [mlp(p, x, B.tanh)], [noise((batch, widths[0]), 1), *weights(dense_shapes(*widths))]
    )


def resnet(B, batch, c, side, blocks):
    def loss(p, x, y):
        def layer(x, i):
            return B.batch_norm(B.conv(x, p[i], 1), p[i + 1], p[i + 2])

        x = B.conv(B.image(x), p[0], 1)
        for i in range(1, len(p) - 2, 6):
            x = B.relu(x + layer(B.relu(layer(x, i)), i + 3))
        return B.cross_entropy(B.image_mean(x) @ p[-2] + p[-1], y)

    shapes = [(c, 3, 3, 3)] + [(c, c, 3, 3), (c,), (c,)] * 2 * blocks + dense_shapes(c, 10)
    return B.trainer(loss, weights(shapes), [noise((batch, 3, side, side), 1), labels(batch, 10, 2)])


def mobilenet(B, batch, c, side, expansion):
    e = c * expansion

    def loss(p, image, y):
        image = B.image(image)
        x = B.silu(B.batch_norm(B.conv(image, p[0]), p[1], p[2]))
        x = B.silu(B.batch_norm(B.conv(x, p[3], 1, e), p[4], p[5]))
        return mse(image + B.batch_norm(B.conv(x, p[6]), p[7], p[8]), B.image(y))

    shapes = [(e, c, 1, 1), (e,), (e,), (e, 1, 3, 3), (e,), (e,), (c, e, 1, 1), (c,), (c,)]
    return B.trainer(loss, weights(shapes), [noise((batch, c, side, side), seed) for seed in (1, 2)])


def attention(B, *shape):
    gradient = B.grad(lambda qkv: (B.causal_attention(*qkv) ** 2).sum())
    return B.function(lambda *qkv: gradient(qkv), [noise(shape, seed) for seed in (1, 2, 3)])


def gpt(B, b, t, w, layers, vocabulary):
    def loss(p, tokens, y):
        x = B.rows(p[0], tokens) + p[1]
        for i in range(2, len(p), 6):
            qkv = B.permute((B.layer_norm(x) @ p[i]).reshape((b, t, 3, w // 32, 32)), (2, 0, 3, 1, 4))
            x = x + B.causal_attention(*qkv).swapaxes(1, 2).reshape((b, t, w)) @ p[i + 1]
            x = x + B.gelu(B.layer_norm(x) @ p[i + 2] + p[i + 3]) @ p[i + 4] + p[i + 5]
        return B.cross_entropy(B.layer_norm(x).reshape((b * t, w)) @ p[0].T, y)

    shapes = [(vocabulary, w), (t, w)] + [(w, 3 * w), (w, w), *dense_shapes(w, 4 * w, w)] * layers
    return B.trainer(loss, weights(shapes), [labels(b * t, vocabulary, 1).reshape(b, t), labels(b * t, vocabulary, 2)])


def gru(B, batch, steps, inputs, h):
    data = [noise((steps, batch, inputs), 1), noise((steps, batch, h), 2)]
    shapes = [(inputs, 3 * h), (h, 3 * h), (3 * h,), (3 * h,)]
    return B.trainer(lambda p, xs, y: mse(B.gru(xs, *p), y), weights(shapes), data)


def gnn(B, n, edges, w):
    def loss(p, x, sources, targets, y):
        for i in (0, 2):
            x = B.relu(B.add_at(x, targets, B.rows(x, sources) * 0.1) @ p[i] + p[i + 1])
        return B.cross_entropy(x @ p[4] + p[5], y)

    data = [noise((n, w), 1), labels(edges, n, 2), labels(edges, n, 3), labels(n, 7, 4)]
    return B.trainer(loss, weights(dense_shapes(w, w, w, 7)), data)


def mlp_hvp(B, batch, *widths):
    return hvp(widths, batch)(B)


def sensitivities(B, *widths):
    def f(x, *p):
        def net(x):
            return mlp(p, x, B.tanh)

        return [net(x), B.jacobian(net)(x), B.hessian(lambda x: (net(x) ** 2).sum())(x)]

    p = weights(dense_shapes(*widths), dtype=np.float64)
    return B.function(f, [noise(widths[:1], 1, dtype=np.float64), *p])


def poisson(B, points, d, width):
    if B.compiled:
        raise NotImplementedError("torch.compile ends the process on this one")

    def loss(p, x, y):
        def along(axis):
            v = axis + 0 * x
            return B.jvp(lambda x: B.jvp(lambda x: mlp(p, x, B.tanh)[:, 0], (x,), (v,))[1], (x,), (v,))[1]

        return mse(B.vmap(along)(B.eye(d, x)).sum(0), y)

    return B.trainer(loss, weights(dense_shapes(d, width, width, 1)), [noise((points, d), 1), noise((points,), 2)])


def neural_ode(B, batch, steps, d, width):
    h = 1 / steps

    def loss(p, x, y):
        def step(x, _):
            k1 = mlp(p, x, B.tanh)
            k2 = mlp(p, x + h / 2 * k1, B.tanh)
            k3 = mlp(p, x + h / 2 * k2, B.tanh)
            return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + mlp(p, x + h * k3, B.tanh)), None

        return mse(B.scan(step, x, None, steps)[0], y)

    return B.trainer(loss, weights(dense_shapes(d, width, d)), [noise((batch, d), seed) for seed in (1, 2)])


def rollout(B, steps):
    def step(c, force):
        sine, cosine = B.np.sin(c[2]), B.np.cos(c[2])
        push = (force + 0.05 * c[3] ** 2 * sine) / 1.1
        spin = (-9.8 * sine - cosine * push) / (0.667 - 0.045 * cosine**2) - c[3]
        pull = push - 0.045 * spin * cosine - c[1]
        return (c[0] + 0.01 * c[1], c[1] + 0.01 * pull, c[2] + 0.01 * c[3], c[3] + 0.01 * spin), c[0] ** 2 + c[2] ** 2

    def cost(forces):
        rest = B.np.zeros_like(forces[0])
        return B.scan(step, (rest, rest, rest + 0.5, rest), forces, steps)[1].sum()

    return B.function(lambda forces: [B.grad(cost)(forces)], [noise((steps,), 1, dtype=np.float64)])


def gaussian_process(B, n, d):
    def cost(scales, x, y):
        z = x * B.np.exp(scales)
        factor = B.np.linalg.cholesky(B.np.exp(-0.5 * ((z[None] - z[:, None]) ** 2).sum(2)) + 0.1 * B.eye(n, x))
        return 0.5 * (B.solve_lower(factor, y[:, None]) ** 2).sum() + B.np.log(factor.diagonal()).sum()

    data = [noise((n, d), 1, dtype=np.float64), noise((n,), 2, dtype=np.float64), noise((d,), 3, 0.3, np.float64)]
    return B.function(lambda x, y, scales: [B.grad(cost)(scales, x, y)], data)


def softmax(B, *shape):
    return along("softmax", shape, 1)(B)


def cumsum(B, *shape):
    return along("cumsum", shape, 0)(B)


def gathered(B, matrices, outputs, inputs, rows):
    def cost(p, a):
        return (B.tensordot(p[1], p[0], ([1], [2]))[np.arange(rows), a] ** 2).sum()

    data = [noise((matrices, outputs, inputs), 1, 1 / 32), labels(rows, matrices, 2), noise((rows, inputs), 3)]
    return B.function(lambda w, a, x: B.grad(cost)([w, x], a), data)


def dot3d(B, a, b, k, c, d):
    gradient = B.grad(lambda p: (B.tensordot(*p, ([2], [1])) ** 3).sum())
    return B.function(lambda *p: gradient(p), [noise((a, b, k), 1), noise((c, k, d), 2)])


MODELS = {
    "mlp_train": mlp_train,
    "mlp_infer": mlp_infer,
    "resnet": resnet,
    "resnet/channels_last": channels_last(resnet),
    "mobilenet": mobilenet,
    "mobilenet/channels_last": channels_last(mobilenet),
    "attention": attention,
    "gpt": gpt,
    "gru": gru,
    "gnn": gnn,
    "mlp_hvp": mlp_hvp,
    "sensitivities": sensitivities,
    "poisson": poisson,
    "neural_ode": neural_ode,
    "rollout": rollout,
    "gaussian_process": gaussian_process,
    "softmax": softmax,
    "cumsum": cumsum,
    "gathered": gathered,
    "dot3d": dot3d,
}
