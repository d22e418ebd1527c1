"""The work of more_models.cpp on a peer. Each function takes the peer and the sizes, and gives the call to time."""

import functools

import numpy as np
from frameworks import Torch
from noise import labels, noise
from recipes import channels_last, mse, weights


def unet(B, batch, c, side):
    def loss(p, image, y):
        def stop(x, number):
            for i in (4 + 4 * number, 6 + 4 * number):
                x = B.relu(B.conv_bias(x, p[i], p[i + 1], 1))
            return x

        fine = stop(B.image(image), 0)
        coarse = stop(B.halve_image(fine), 1)
        x = stop(B.halve_image(coarse), 2)
        x = stop(B.join_channels(B.double_image(x, p[0]), coarse), 3)
        x = stop(B.join_channels(B.double_image(x, p[1]), fine), 4)
        return mse(B.conv_bias(x, p[2], p[3]), B.image(y))

    shapes = [(4 * c, 2 * c, 2, 2), (2 * c, c, 2, 2), (1, c, 1, 1), (1,)]
    for inputs, outputs in (3, c), (c, 2 * c), (2 * c, 4 * c), (4 * c, 2 * c), (2 * c, c):
        shapes += [(outputs, inputs, 3, 3), (outputs,), (outputs, outputs, 3, 3), (outputs,)]
    return B.trainer(loss, weights(shapes), [noise((batch, 3, side, side), 1), noise((batch, 1, side, side), 2)])


def answers_by_sorting(B, x, chosen, up, down):
    """Each expert takes just its own tokens, so shapes depend on the data."""
    if not isinstance(B, Torch):
        raise NotImplementedError("shapes must be known when it compiles")
    order = chosen.argsort()
    groups = B.rows(x, order // 2).split(chosen.bincount(minlength=len(up)).tolist())
    answers = [B.gelu(group @ u) @ d for group, u, d in zip(groups, up.unbind(), down.unbind(), strict=True)]
    return B.rows(B.concatenate(answers), order.argsort())


def answers_by_seating(B, x, chosen, up, down):
    """Each expert has seats for half as many again as its share. An overflow shows as a disagreement."""
    count, seats = len(up), 3 * len(chosen) // (2 * len(up))
    marks = B.one_hot(chosen, count)
    seat = chosen * seats + ((B.cumsum(marks, 0) * marks).sum(1) - 1).clip(0, seats - 1)
    seated = B.add_at(B.zeros((count * seats, x.shape[1]), x), seat, B.rows(x, B.np.arange(len(chosen)) // 2))
    return B.rows((B.gelu(seated.reshape(count, seats, -1) @ up) @ down).reshape(count * seats, -1), seat)


def experts(B, tokens, width, hidden, count, answers=answers_by_seating):
    def loss(p, x, y):
        scores, chosen = B.top_k(x @ p[0], 2)
        both = answers(B, x, chosen.reshape(-1), p[1], p[2]).reshape(tokens, 2, width)
        return mse((both * B.softmax(scores, -1)[:, :, None]).sum(1), y)

    shapes = [(width, count), (count, width, hidden), (count, hidden, width)]
    return B.trainer(loss, weights(shapes), [noise((tokens, width), seed) for seed in (1, 2)])


def kalman(B, steps, n, m):
    def cost(p, observations):
        dynamics, sensors = p[:2]
        drift, error = B.np.diag(B.np.exp(p[2])), B.np.diag(B.np.exp(p[3]))

        def step(state, seen):
            centre, spread = dynamics @ state[0], dynamics @ state[1] @ dynamics.T + drift
            cross = sensors @ spread
            factor = B.np.linalg.cholesky(cross @ sensors.T + error)
            solved = B.solve_lower(factor, B.concatenate([(seen - sensors @ centre)[:, None], cross], 1))
            surprise, gain = solved[:, 0], solved[:, 1:]
            state = centre + surprise @ gain, spread - gain.T @ gain
            return state, 0.5 * (surprise**2).sum() + B.np.log(factor.diagonal()).sum()

        return B.scan(step, (B.zeros((n,), dynamics), B.eye(n, dynamics)), observations, steps)[1].sum()

    def f(observations, *p):
        value, gradients = B.value_and_grad(cost)(p, observations)
        return [value, *gradients]

    p = weights([(n, n), (m, n), (n,), (m,)], dtype=np.float64)
    return B.function(f, [noise((steps, m), 1, dtype=np.float64), *p])


def kmeans(B, points, dimensions, clusters):
    def f(x, centres):
        nearest = B.argmin((centres**2).sum(1) + x @ (-2 * centres.T), 1)
        members = B.add_at(B.zeros((clusters,), x), nearest, B.ones_like(x[:, 0]))
        return [B.add_at(B.zeros(centres.shape, x), nearest, x) / members.clip(1)[:, None]]

    return B.function(f, [noise((points, dimensions), 1), noise((clusters, dimensions), 2)])


def counts(B, rows, features):
    def likelihood(p, x, y):
        r, log_mean = B.np.exp(p[1]), x @ p[0]
        log_total = B.np.log(r + B.np.exp(log_mean))
        ways = B.lgamma(y + r) - B.lgamma(r) - B.lgamma(y + 1)
        return (ways + r * (p[1] - log_total) + y * (log_mean - log_total)).mean()

    def f(x, y, *p):
        value, gradients = B.value_and_grad(likelihood)(p, x, y)
        return [value, *gradients]

    data = [noise((rows, features), 1, dtype=np.float64), labels(rows, 30, 2).astype(np.float64)]
    return B.function(f, data + weights([(features,), (1,)], dtype=np.float64))


def nbody(B, bodies, by_product=False):
    """Each coordinate has a matrix of its own. With `by_product`, a matrix product takes the sums."""

    def f(positions, log_masses):
        apart = [x[None] - x[:, None] for x in B.np.stack([positions[:, axis] for axis in range(3)])]
        nearness = B.rsqrt(sum(d * d for d in apart) + 0.01)
        pull = B.np.exp(log_masses) * nearness * nearness * nearness
        if by_product:
            return [pull @ positions - pull.sum(1)[:, None] * positions]
        return [B.np.stack([(d * pull).sum(1) for d in apart], 1)]

    return B.function(f, [noise((bodies, 3), 1), noise((bodies,), 2)])


MODELS = {
    "unet": unet,
    "unet/channels_last": channels_last(unet),
    "experts": experts,
    "experts/sorted": functools.partial(experts, answers=answers_by_sorting),
    "kalman": kalman,
    "kmeans": kmeans,
    "counts": counts,
    "nbody": nbody,
    "nbody/by_product": functools.partial(nbody, by_product=True),
}
