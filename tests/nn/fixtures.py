#!/usr/bin/env python3
"""Has PyTorch run the model and the update rules of pytorch_test.cpp, and saves what it gets in fixtures/.

It runs the model twice: with weights of its own, and with those in by_tenon.safetensors, which it loads strictly.
Needs torch and safetensors.
"""

import importlib
from pathlib import Path
from typing import Any

# By name, since they are not installed with the linters.
torch, safetensors = map(importlib.import_module, ["torch", "safetensors.torch"])
nn, optim = torch.nn, torch.optim

FIXTURES = Path(__file__).resolve().parent / "fixtures"
Tensors = dict[str, Any]


def make_model() -> Any:
    recurrent = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    return nn.ModuleDict(
        {
            "linear": nn.Linear(4, 3),
            "conv1d": nn.Conv1d(5, 2, 3, padding=1, bias=False),
            "conv2d": nn.Conv2d(2, 4, (2, 3), stride=(2, 1), padding=1, groups=2),
            "transposed": nn.ConvTranspose2d(2, 4, 2, stride=2, groups=2),
            "embedding": nn.Embedding(7, 3),
            "norms": nn.ModuleList([nn.LayerNorm(4), nn.BatchNorm2d(2)]),
            "attention": nn.MultiheadAttention(4, 2, batch_first=True),
            "lstm": nn.LSTM(4, 3, **recurrent),
            "gru": nn.GRU(4, 3, **recurrent),
        }
    )


def outputs_of(model: Any, data: Tensors) -> Tensors:
    x, images, lengths = data["x"], data["images"], data["lengths"]
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    padding = torch.arange(5) >= lengths[:, None]
    packed, (h, c) = model["lstm"](nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    model.eval()
    found = {
        "linear": model["linear"](x),
        "conv1d": model["conv1d"](x),
        "conv2d": model["conv2d"](images),
        "transposed": model["transposed"](images),
        "embedding": model["embedding"](lengths),
        "layer_norm": model["norms"][0](x),
        "batch_norm": model["norms"][1](images),
        "causal": model["attention"](x, x, x, attn_mask=future)[0],
        "cross": model["attention"](x[:, :2], x, 2 * x, key_padding_mask=padding)[0],
        "lstm": nn.utils.rnn.pad_packed_sequence(packed, True)[0],
        "h": h,
        "c": c,
        "gru": model["gru"](x, data["initial"])[0],
    }
    gradients = torch.autograd.grad(sum(y.sin().sum() for y in found.values()), list(model.parameters()))
    found |= {f"grad.{name}": g for (name, _), g in zip(model.named_parameters(), gradients, strict=True)}
    found["training"] = model.train()["norms"][1](images)
    return found | {name: model["norms"][1].state_dict()[name] for name in ["running_mean", "running_var"]}


def trajectory(rule: str, start: Any) -> Any:
    w = nn.Parameter(start.clone())
    optimiser = {
        "sgd": optim.SGD([w], 0.1),
        "momentum": optim.SGD([w], 0.05, momentum=0.9, weight_decay=0.1),
        "nesterov": optim.SGD([w], 0.05, momentum=0.9, nesterov=True),
        "adam": optim.Adam([w], 0.1, (0.8, 0.9), weight_decay=0.1),
        "adamw": optim.AdamW([w], 0.1),
        "rmsprop": optim.RMSprop([w]),
        "centered": optim.RMSprop([w], alpha=0.9, momentum=0.5, centered=True, weight_decay=0.1),
    }.get(rule, optim.SGD([w], 0.1))
    schedule = {
        "cosine": lambda: optim.lr_scheduler.CosineAnnealingLR(optimiser, 20, 0.01),
        "linear": lambda: optim.lr_scheduler.LinearLR(optimiser, 1, 0, 20),
        "steps": lambda: optim.lr_scheduler.StepLR(optimiser, 6, 0.5),
    }.get(rule, lambda: optim.lr_scheduler.LambdaLR(optimiser, lambda _: 1))()
    points = []
    for _ in range(20):
        optimiser.zero_grad()
        (w.cumsum(0).sin().sum() + w.square().sum()).backward()
        if rule == "norm":
            nn.utils.clip_grad_norm_([w], 1)
        if rule == "value":
            nn.utils.clip_grad_value_([w], 0.5)
        optimiser.step()
        schedule.step()
        points.append(w.detach().clone())
    return torch.stack(points)


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    data = {"x": torch.randn(3, 5, 4), "images": torch.randn(3, 2, 4, 4), "initial": torch.randn(4, 3, 3)}
    data |= {"lengths": torch.tensor([2, 5, 1]), "start": torch.randn(5)}
    model = make_model()
    for value in model.state_dict().values():
        if value.is_floating_point():
            value += torch.rand_like(value) / 4
    safetensors.save_file(model.state_dict(), FIXTURES / "by_pytorch.safetensors")

    results = dict(data)
    for author in ["pytorch", "tenon"]:
        model.load_state_dict(safetensors.load_file(FIXTURES / f"by_{author}.safetensors"), strict=True)
        results |= {f"{author}/{name}": y.detach().clone().contiguous() for name, y in outputs_of(model, data).items()}
    rules = ["sgd", "momentum", "nesterov", "adam", "adamw", "rmsprop", "centered"]
    rules += ["cosine", "linear", "steps", "norm", "value"]
    results |= {f"rule/{rule}": trajectory(rule, data["start"]) for rule in rules}
    safetensors.save_file(results, FIXTURES / "results.safetensors")


if __name__ == "__main__":
    main()
