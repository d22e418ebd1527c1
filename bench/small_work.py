"""The work of small_work.hpp in JAX. Each function takes the `jax` module, and gives the function to compile."""


def nested_descent(jax):
    def descended(slope_at, start, rate):
        def is_steep(state):
            return ((state[1] ** 2).sum() > 1e-12) & (state[2] < 1000)

        def step(state):
            following = state[0] - rate * state[1]
            return following, slope_at(following), state[2] + 1

        return jax.lax.while_loop(is_steep, step, (start, slope_at(start), 0))[0]

    def cost(x, y):
        return ((y - x) ** 2).sum() + 0.1 * (y**4).sum() + (x[0] - 1) ** 2 + 0.5 * (x[1] + y[0]) ** 2

    def solve(first_x, first_y):
        def outer_slope(x):
            return jax.grad(cost)(x, descended(lambda y: jax.grad(cost, 1)(x, y), first_y, 0.1))

        return [descended(outer_slope, first_x, 0.1)]

    return solve


def leapfrog(jax):
    force = jax.grad(lambda q: -(0.5 * q[0] ** 2 + 2 * (q[1] - 0.5 * q[0] ** 2) ** 2))

    def step(state, _):
        half = state[1] + 0.01 * force(state[0])
        q = state[0] + 0.02 * half
        return (q, half + 0.01 * force(q)), None

    return lambda *state: jax.lax.scan(step, state, None, 256)[0]


def camera_jacobians(jax, mode):
    np = jax.numpy

    def error(p, seen):
        turn, x = p[0:3], p[11:14] - p[3:6]
        angle = np.sqrt((turn**2).sum())
        w = turn / angle
        turned = x * np.cos(angle) + np.cross(w, x) * np.sin(angle) + w * ((w * x).sum() * (1 - np.cos(angle)))
        flat = turned[0:2] / (turned[2] + 8)
        radius = (flat**2).sum()
        return p[14] * (flat * (p[6] * (1 + radius * (p[9] + radius * p[10]))) + p[7:9] - seen)

    return lambda p, seen: [jax.vmap(getattr(jax, mode)(error))(p, seen)]
