"""The parts that most workloads are made of, as in recipe.hpp."""

import itertools
import math

import numpy as np
from noise import labels, noise


def weights(shapes, seed=100, dtype=np.float32):
    def fan_in(s):
        return math.prod(s[1:]) if len(s) == 4 else s[0]

    return [noise(s, seed + i, fan_in(s) ** -0.5, dtype) for i, s in enumerate(shapes)]


def dense_shapes(*widths):
    return [s for a, b in itertools.pairwise(widths) for s in ((a, b), (b,))]


def mlp(p, x, activation):
    for i in range(0, len(p) - 2, 2):
        x = activation(x @ p[i] + p[i + 1])
    return x @ p[-2] + p[-1]


def mse(x, y):
    return ((x - y) ** 2).mean()


def hvp(widths, batch):
    def build(B):
        shapes = dense_shapes(*widths)
        n = len(shapes)

        def f(x, y, *pv):
            return B.hvp(lambda p: B.cross_entropy(mlp(p, x, B.tanh), y), list(pv[:n]), list(pv[n:]))

        data = [noise((batch, widths[0]), 1), labels(batch, widths[-1], 2)]
        return B.function(f, data + weights(shapes) + weights(shapes, 200))

    return build


def along(op, shape, axis):
    return lambda B: B.function(lambda x: [getattr(B, op)(x, axis)], [noise(shape, 1, 4.0)])


def channels_last(model):
    """The same model, with its images laid out as the peers' convolutions prefer."""

    def build(B, *sizes):
        B.channels_last = True
        return model(B, *sizes)

    return build
