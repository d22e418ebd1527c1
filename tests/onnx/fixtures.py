#!/usr/bin/env python3
"""Has both of PyTorch's exporters write small models into fixtures/, with PyTorch's own values and gradients.

The arguments that are saved have other sizes than those that the exporters saw. Needs torch, onnx and onnxscript.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

FIXTURES = Path(__file__).resolve().parent / "fixtures"


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(3),
            nn.Hardswish(),
            nn.MaxPool2d(3, 2, ceil_mode=True),
        )
        self.up = nn.ConvTranspose2d(3, 2, 3, stride=2, output_padding=1)

    def forward(self, x):
        restored = functional.interpolate(self.up(self.down(x)), size=x.shape[2:], mode="bilinear")
        return functional.adaptive_avg_pool2d(torch.cat([x, restored * x], 1), 1).flatten(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(4, 3, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0]


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Embedding(16, 4)
        self.norm = nn.LayerNorm(4)
        self.mix = nn.Linear(4, 12)

    def forward(self, x):
        batch, steps, _ = x.shape
        x = x + self.positions(torch.arange(steps))
        heads = [part.view(batch, steps, 2, 2).transpose(1, 2) for part in self.mix(self.norm(x)).split(4, 2)]
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return functional.gelu(x + attended.transpose(1, 2).reshape(batch, steps, 4))[:, 1:]


class Scripted(nn.Module):
    def forward(self, x):
        states = []
        state = torch.zeros_like(x[:, 0])
        for step in range(x.size(1)):
            state = torch.tanh(state + x[:, step])
            states.append(state)
        y = torch.stack(states, 1)
        while y.abs().sum() > 1:
            y = y * 0.5
        return y.sin() if y.sum() > 0 else y.cos()


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def strip_notes(graph):
    """The exporter's notes name the files of the machine that ran it."""
    graph.ClearField("value_info")
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                strip_notes(attribute.g)


def export(path, model, example, axes, dynamo):
    if dynamo:
        options = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.AUTO),), "external_data": False}
    else:
        options = {"dynamic_axes": {"x": {axis: f"axis{axis}" for axis in axes}}, "opset_version": 14}
    torch.onnx.export(model, (example,), path, input_names=["x"], dynamo=dynamo, **options)
    saved = onnx.load(path)
    strip_notes(saved.graph)
    onnx.save(saved, path)


def main():
    torch.manual_seed(0)
    FIXTURES.mkdir(exist_ok=True)
    images, sequences = ((2, 2, 8, 6), (3, 2, 7, 10), (0, 2, 3)), ((2, 5, 4), (3, 7, 4), (0, 1))
    both = {"torchscript": False, "dynamo": True}
    results = {}
    for name, model, (seen, used, axes), exporters in [
        ("cnn", Cnn(), images, both),
        # The newer exporter writes the number of steps into this model.
        ("recurrent", Recurrent(), ((2, 5, 4), (3, 5, 4), (0,)), both),
        ("transformer", Transformer(), sequences, both),
        ("control", torch.jit.script(Scripted()), sequences, {"torchscript": False}),
        ("branch", Branching(), sequences, {"dynamo": True}),
    ]:
        x = torch.randn(used, requires_grad=True)
        y = model.eval()(x)
        results |= {f"{name}.x": x, f"{name}.y": y, f"{name}.gradient": torch.autograd.grad(y.square().sum(), x)[0]}
        for exporter, dynamo in exporters.items():
            export(FIXTURES / f"{name}.{exporter}.onnx", model, torch.randn(seen), axes, dynamo)
    np.savez(FIXTURES / "results.npz", **{name: value.detach().numpy() for name, value in results.items()})


if __name__ == "__main__":
    main()
