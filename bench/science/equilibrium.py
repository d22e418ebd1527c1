"""The work of equilibrium.cpp in JAX, with the implicit gradient written by hand."""

from collections.abc import Callable
from typing import Any

from noise import noise
from recipes import mse, weights


def equilibrium(B: Any, batch: int, width: int) -> Any:
    jax, np = B.jax, B.np

    def repeated(step: Callable[[Any], Any], start: Any) -> Any:
        """Stops where Tenon does."""
        floor = np.minimum(np.abs(start).max(), 1)

        def advance(state: Any) -> Any:
            z = step(state[0])
            return z, np.abs(z - state[0]).max() > 1e-5 * (np.abs(z).max() + floor)

        return jax.lax.while_loop(lambda state: state[1], advance, (start, True))[0]

    def output(w: Any, injected: Any) -> Any:
        return repeated(lambda z: np.tanh(z @ w + injected), np.zeros_like(injected))

    def forward(w: Any, injected: Any) -> Any:
        z = output(w, injected)
        return z, (w, z)

    def backward(kept: Any, cotangent: Any) -> Any:
        w, z = kept
        slope, size = 1 - z * z, np.abs(cotangent).max()
        unit, back = cotangent / size, w.T
        inner = slope * size * repeated(lambda g: unit + (slope * g) @ back, unit)
        return z.T @ inner, inner

    solve = jax.custom_vjp(output)
    solve.defvjp(forward, backward)

    def loss_and_gradient(x: Any, y: Any, *p: Any) -> Any:
        loss, gradient = jax.value_and_grad(lambda w, u, b: mse(solve(w, x @ u + b), y), (0, 1, 2))(*p)
        return [loss, *gradient]

    data = [noise((batch, width), 1), noise((batch, width), 2)]
    return B.function(loss_and_gradient, data + weights([(width, width), (width, width), (width,)]))


MODELS = {"equilibrium": equilibrium}
