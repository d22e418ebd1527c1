#!/usr/bin/env python3
"""Has PyTorch run the attention and the layers of transformer_test.cpp, and saves what it gets in fixtures/.

Needs torch and safetensors.
"""

import importlib
from pathlib import Path
from typing import Any

# By name, since they are not installed with the linters.
torch, safetensors = map(importlib.import_module, ["torch", "safetensors.torch"])
nn, functional = torch.nn, torch.nn.functional

Tensors = dict[str, Any]


def with_gradients(case: str, result: Any, wrt: Tensors) -> Tensors:
    gradients = torch.autograd.grad(result.sin().sum(), list(wrt.values()))
    return {case: result} | {f"{case}/{name}": gradient for name, gradient in zip(wrt, gradients, strict=True)}


def attention_cases() -> Tensors:
    shapes = {"query": (2, 6, 3, 4), "key": (2, 2, 5, 4), "value": (2, 2, 5, 3), "bias": (6, 3, 5)}
    data = {name: torch.randn(shape) for name, shape in shapes.items()}
    data["bias"][0, 1] = data["bias"][:, :, 3] = -torch.inf
    query, key, value, bias = (x.requires_grad_() for x in data.values())
    future = torch.ones(3, 5, dtype=torch.bool).triu(1)
    attend = functional.scaled_dot_product_attention
    biased = attend(query, key, value, bias, scale=0.3, enable_gqa=True)
    causal = attend(query, key, value, bias.masked_fill(future, -torch.inf), enable_gqa=True)
    return data | with_gradients("biased", biased, data) | with_gradients("causal", causal, data)


def layer_cases() -> Tensors:
    x, memory = torch.randn(2, 4, 6, requires_grad=True), torch.randn(2, 3, 6, requires_grad=True)
    future = torch.ones(4, 4, dtype=torch.bool).triu(1)
    padding = torch.arange(4) >= torch.tensor([[2], [4]])
    unusual = {"activation": "gelu", "layer_norm_eps": 0.1, "norm_first": True, "bias": False}
    found = {"x": x, "memory": memory}
    for variant, options in {"usual": {}, "unusual": unusual}.items():
        encoder = nn.TransformerEncoderLayer(6, 2, 5, batch_first=True, **options)
        decoder = nn.TransformerDecoderLayer(6, 2, 5, batch_first=True, **options)
        model = nn.ModuleDict({"encoder": encoder, "decoder": decoder}).eval()
        for name, weight in model.state_dict().items():
            found[f"{variant}.{name}"] = weight.add_(torch.rand_like(weight) / 4)
        encoded = encoder(x, src_key_padding_mask=padding)
        decoded = decoder(encoded, memory, tgt_mask=future, memory_key_padding_mask=padding[:, :3])
        found |= with_gradients(variant, decoded, dict(model.named_parameters()) | {"x": x, "memory": memory})
    return found


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    found = {name: x.detach().contiguous() for name, x in (attention_cases() | layer_cases()).items()}
    safetensors.save_file(found, Path(__file__).resolve().parent / "fixtures/transformers.safetensors")


if __name__ == "__main__":
    main()
