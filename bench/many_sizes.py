"""The work of many_sizes.hpp in PyTorch. Each function takes the `Torch` peer, and gives what runs a whole series."""

import time

from noise import labels, noise


def filled_with_noise(B, module):
    for seed, parameter in enumerate(module.parameters(), 100):
        parameter.data = B.t.from_numpy(noise(parameter.shape, seed, parameter.shape[-1] ** -0.5))
    return module.to(B.device)


def on_device(B, calls):
    return [[B.t.from_numpy(array).to(B.device) for array in call] for call in calls]


def for_any_size(B, f):
    return B.t.compile(f, dynamic=True) if B.compiled else f


def adam_steps(B, module, loss, calls):
    calls = on_device(B, calls)
    B.started = time.perf_counter()
    adam = B.t.optim.Adam(module.parameters(), 1e-3, fused=True)
    loss = for_any_size(B, loss)

    def run():
        for call in calls:
            adam.zero_grad()
            value = loss(*call)
            value.backward()
            adam.step()
        return [value.detach()]

    return B.waited_for(run)


def lstm_lengths(B):
    lstm = filled_with_noise(B, B.t.nn.LSTM(64, 64, batch_first=True))
    calls = [[noise((1, 5 + extra, 64), seed)] for seed, extra in enumerate(labels(200, 100, 1), 1000)]
    return adam_steps(B, lstm, lambda x: B.F.mse_loss(lstm(x)[0], x), calls)


def gnn_sizes(B):
    layers = filled_with_noise(B, B.t.nn.ModuleList(B.t.nn.Linear(64, out) for out in (64, 64, 7)))
    *rounds, head = layers

    def loss(x, sources, targets, classes):
        for linear in rounds:
            x = B.tanh(linear(x.index_add(0, targets, x.index_select(0, sources) * 0.1)))
        return B.cross_entropy(head(x), classes)

    def graph(nodes, seed):
        edges, features = 2 * nodes + labels(1, 4 * nodes, seed)[0], noise((nodes, 64), seed + 1)
        return features, labels(edges, nodes, seed + 2), labels(edges, nodes, seed + 3), features[:, :7].argmax(1)

    return adam_steps(B, layers, loss, [graph(20 + extra, 1000 + 4 * i) for i, extra in enumerate(labels(256, 200, 1))])


def decode_cache(B, in_place=False):
    """The caches grow by concatenation. With `in_place` they are made at their full length, and written row by row."""
    nn, widths = B.t.nn, ((128, 384), (128, 128), (128, 512), (512, 128))
    model = filled_with_noise(B, nn.ModuleList(nn.ModuleList(nn.Linear(*pair) for pair in widths) for _ in range(4)))
    blocks = [tuple(block) for block in model]
    tokens = on_device(B, [[noise((1, 128), 1000 + token)] for token in range(128)])
    B.started = time.perf_counter()

    def with_past(caches, i, row, past):
        if in_place:
            caches[i].narrow(2, past, 1).copy_(row)
            return caches[i].narrow(2, 0, past + 1)
        caches[i] = B.t.cat([caches[i], row], 2)
        return caches[i]

    def step(x, caches, past):
        for i, (project, merge, up, down) in enumerate(blocks):
            # With a batch axis, attention takes its fused kernel.
            query, key, value = project(B.layer_norm(x)).view(3, 1, 4, 1, 32).unbind()
            keys, values = with_past(caches, 2 * i, key, past), with_past(caches, 2 * i + 1, value, past)
            x = x + merge(B.attention(query, keys, values).reshape(1, 128))
            x = x + down(B.gelu(up(B.layer_norm(x))))
        return x

    step = for_any_size(B, step)

    @B.t.inference_mode()
    def run():
        caches = [B.t.empty(1, 4, len(tokens) if in_place else 0, 32, device=B.device) for _ in range(2 * len(blocks))]
        for past, (token,) in enumerate(tokens):
            x = step(token, caches, past)
        return [x, *caches]

    return B.waited_for(run)
