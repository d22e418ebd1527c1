"""The work of sparse_hessian.cpp in JAX, which is given the pattern and the three colours."""

import functools
from typing import Any

import numpy as np
from frameworks import Jax
from noise import noise


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def sparse_hessian(B: Any, n: int, lanes: bool = True) -> Any:
    """The products are the lanes of a vmap, or else three calls in one compiled function."""
    if not isinstance(B, Jax):
        raise NotImplementedError("only JAX's is coloured by hand")
    seeds = (np.arange(n) % 3 == np.arange(3)[:, None]).astype(np.float64)
    entries = np.arange(2 * n - 1)
    rows, columns = (entries + 1) // 2, entries // 2
    positions = (columns % 3 * n + rows).astype(np.int32)

    def f(x: Any) -> Any:
        def product(seed: Any) -> Any:
            return B.jvp(B.grad(rosenbrock), (x,), (seed,))[1]

        products = B.vmap(product)(seeds) if lanes else B.np.stack([product(seed) for seed in seeds])
        return [products.reshape(-1).at[positions].get(mode="promise_in_bounds")]

    return B.function(f, [noise((n,), 1, dtype=np.float64)])


MODELS = {
    "sparse_hessian": sparse_hessian,
    "sparse_hessian/unrolled": functools.partial(sparse_hessian, lanes=False),
}
