#!/usr/bin/env python3
"""Has PyTorch run the cases of layers_test.cpp and losses_test.cpp, and saves what it gets in fixtures/layers.npz.

A case has a function of one operand. Its result is saved under the case's name, and the gradient of the sum of the
result's sines under that name and ".grad". Needs torch and numpy.
"""

import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

# By name, since they are not installed with the linters.
torch, numpy = map(importlib.import_module, ["torch", "numpy"])
nn, F = torch.nn, torch.nn.functional

Tensors = dict[str, Any]
Cases = dict[str, tuple[str, Callable[[Any], Any]]]


def operands() -> Tensors:
    return {
        "line": torch.tensor([-30, -3, -0.5, 0, 0.25, 2, 25, 26]),
        "rows": 2 * torch.randn(6, 4),
        "image": torch.randn(2, 4, 3, 5),
        "sequence": torch.randn(1, 2, 7),
        "ids": torch.tensor([3, 0, 3, 1, 3, 0]),
        "labels": torch.tensor([2, -100, 0, 3, 3, -100]),
        "pixel_labels": torch.randint(4, (2, 3, 5)),
        "weight": torch.tensor([0.5, 2, 0, 1.25]),
        "probabilities": F.normalize(torch.randn(6, 4).exp() * (torch.rand(6, 4) > 0.2), p=1),
    }


def layer_cases(ids: Any) -> Cases:
    def by_segment(reduce: str, x: Any) -> Any:
        return torch.zeros(4, 4).scatter_reduce(0, ids[:, None].expand(6, 4), x, reduce, include_self=False)[[0, 1, 3]]

    def segment_softmax(x: Any) -> Any:
        return torch.stack([x[row].exp() / x[ids == ids[row]].exp().sum(0) for row in range(6)])

    return {
        "leaky_relu": ("line", F.leaky_relu),
        "steep_leaky_relu": ("line", nn.LeakyReLU(1.5)),
        "elu": ("line", F.elu),
        "wide_elu": ("line", nn.ELU(0.3)),
        "gelu_tanh": ("line", nn.GELU("tanh")),
        "group_norm": ("image", partial(F.group_norm, num_groups=2)),
        "flat_group_norm": ("rows", partial(F.group_norm, num_groups=1, eps=0.1)),
        "rms_norm": ("rows", lambda x: F.rms_norm(x * 1e-8, [4])),
        "padded_rms_norm": ("image", lambda x: F.rms_norm(x, [5], eps=0.1)),
        "doubled": ("image", nn.Upsample(scale_factor=2)),
        "linear_by_integers": ("image", nn.Upsample(scale_factor=(3, 2), mode="bilinear")),
        "cubic_by_integers": ("image", nn.Upsample(scale_factor=2, mode="bicubic", align_corners=True)),
        "sized": ("image", nn.Upsample(size=4, mode="bilinear")),
        "nearest_by_fraction": ("sequence", nn.Upsample(scale_factor=1.7)),
        "exact_by_fraction": ("sequence", nn.Upsample(scale_factor=0.6, mode="nearest-exact")),
        "linear_by_fractions": ("image", nn.Upsample(scale_factor=(1.2, 1.5), mode="bilinear")),
        "cubic_by_fractions": ("image", nn.Upsample(scale_factor=(1.2, 2**0.5), mode="bicubic")),
        "aligned": ("image", nn.Upsample(scale_factor=1.5, mode="bilinear", align_corners=True)),
        "recomputed": ("image", nn.Upsample(scale_factor=1.5, mode="bilinear", recompute_scale_factor=True)),
        "flattened": ("image", nn.Flatten(0, -2)),
        **{f"segment_{name}": ("rows", partial(by_segment, name)) for name in ["sum", "mean", "amax", "amin"]},
        "segment_softmax": ("rows", segment_softmax),
    }


def loss_cases(given: Tensors, reduction: str) -> Cases:
    weight, labels, p = given["weight"], given["labels"], given["probabilities"]
    entropy = partial(F.cross_entropy, reduction=reduction)
    binary = partial(F.binary_cross_entropy_with_logits, reduction=reduction)
    return {
        "ignored": ("rows", partial(entropy, target=labels)),
        "weighted": ("rows", partial(entropy, target=labels, weight=weight)),
        "smoothed": ("rows", partial(entropy, target=labels, label_smoothing=0.1)),
        "pixels": ("image", lambda x: entropy(x, given["pixel_labels"], weight, ignore_index=1, label_smoothing=0.3)),
        "one_example": ("rows", lambda x: entropy(x[0], labels[0], label_smoothing=1.0)),
        "soft": ("rows", partial(entropy, target=p, weight=weight, label_smoothing=0.2)),
        "binary": ("rows", partial(binary, target=p, weight=weight + 1, pos_weight=weight)),
        "mse": ("rows", partial(F.mse_loss, target=p, reduction=reduction)),
        "huber": ("rows", partial(F.huber_loss, target=p, reduction=reduction, delta=1.5)),
        "kl": ("rows", lambda x: F.kl_div(x.log_softmax(1), p, reduction=reduction)),
        "log_kl": ("rows", lambda x: F.kl_div(x.sin(), x.log_softmax(1), reduction=reduction, log_target=True)),
    }


def network(image: Any) -> Tensors:
    head = nn.Sequential(nn.Linear(12, 5), nn.RMSNorm(5), nn.GELU("tanh"), nn.Dropout(0.3), nn.Linear(5, 2))
    body = [nn.Conv2d(4, 6, 1), nn.GroupNorm(3, 6), nn.ReLU(), nn.MaxPool2d(2), nn.BatchNorm2d(6), nn.Flatten()]
    model = nn.Sequential(*body, head).eval()
    for value in model.state_dict().values():
        if value.is_floating_point():
            value += torch.rand_like(value) / 4
    y = model(image)
    y.sin().sum().backward()
    found = {f"weights/{name}": value for name, value in model.state_dict().items()}
    return found | {"network": y} | {f"{name}.grad": value.grad for name, value in model.named_parameters()}


def results() -> Tensors:
    torch.manual_seed(1)
    torch.set_default_dtype(torch.float64)
    found = operands()
    cases = layer_cases(found["ids"]) | {"batchmean": loss_cases(found, "batchmean")["kl"]}
    for reduction in ["mean", "sum", "none"]:
        cases |= {f"{reduction}/{name}": case for name, case in loss_cases(found, reduction).items()}
    for name, (operand, function) in cases.items():
        x = found[operand].clone().requires_grad_()
        found[name] = function(x)
        found[f"{name}.grad"] = torch.autograd.grad(found[name].sin().sum(), x)[0]
    return found | network(found["image"])


if __name__ == "__main__":
    arrays = {name: value.detach().numpy() for name, value in results().items()}
    numpy.savez_compressed(Path(__file__).resolve().parent / "fixtures" / "layers.npz", **arrays)
