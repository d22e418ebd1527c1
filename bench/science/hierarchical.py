"""The work of hierarchical.cpp in JAX."""

import functools
import math
from typing import Any

import numpy as np
from noise import labels, noise


def hierarchical(B: Any, rows: int, groups: int, by_hand: bool = False) -> Any:
    """With `by_hand`, one unchecked gather fetches both effects, and the likelihood is a sum of squares."""
    from jax.scipy.stats import cauchy, norm

    def likelihood(y: Any, x: Any, group: Any, intercepts: Any, slopes: Any, scale: Any) -> Any:
        if not by_hand:
            return norm.logpdf(y, intercepts[group] + slopes[group] * x, scale).sum()
        own = B.np.stack([intercepts, slopes], 1).at[group].get(mode="promise_in_bounds", wrap_negative_indices=False)
        squares = ((y - own[:, 0] - own[:, 1] * x) ** 2).sum()
        return -0.5 * squares / scale**2 - rows * (B.np.log(scale) + 0.5 * math.log(2 * math.pi))

    def density(p: Any, group: Any, x: Any, y: Any) -> Any:
        means, log_scales = p[:2]
        scales = B.np.exp(log_scales)
        intercepts, slopes = means[0] + scales[0] * p[2], means[1] + scales[1] * p[3]
        prior = norm.logpdf(means, 0, 5).sum() + (cauchy.logpdf(scales, 0, 5) + math.log(2) + log_scales).sum()
        prior += norm.logpdf(p[2]).sum() + norm.logpdf(p[3]).sum()
        return prior + likelihood(y, x, group, intercepts, slopes, scales[2])

    def f(group: Any, x: Any, y: Any, *p: Any) -> Any:
        value, gradients = B.value_and_grad(density)(p, group, x, y)
        return [value, *gradients]

    data = [labels(rows, groups, 1), noise((rows,), 2, dtype=np.float64), noise((rows,), 3, 2, np.float64)]
    parameters = [noise((n,), seed, dtype=np.float64) for seed, n in enumerate((2, 3, groups, groups), 4)]
    return B.function(f, data + parameters)


MODELS = {"hierarchical": hierarchical, "hierarchical/by_hand": functools.partial(hierarchical, by_hand=True)}
