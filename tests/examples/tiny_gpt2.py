#!/usr/bin/env python3
"""Makes the random model in tiny_gpt2/, and saves beside it what transformers and PEFT get from it.

Given the folder of another GPT-2, it only saves that there. Needs torch, tokenizers, transformers and peft.
"""

import importlib
import sys
from pathlib import Path

# By name, since they are not installed with the linters.
torch = importlib.import_module("torch")
tokenizers = importlib.import_module("tokenizers")
transformers = importlib.import_module("transformers")
peft = importlib.import_module("peft")
save_file = importlib.import_module("safetensors.torch").save_file

TEXT = "It's the   loss, we'll see: naïve Straße 2024½ 東京 🙂!\r\n\n\tthe theme\u00a0 I'M aaaaa ---- x_1 = f(x);  "


def make_model(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT], vocab_size=300, min_frequency=1, show_progress=False)
    tokenizer.save_model(str(folder))
    config = transformers.GPT2Config(
        vocab_size=300, n_positions=64, n_embd=16, n_head=2, n_layer=2, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()


def save_reference(folder: Path) -> None:
    tokenizer = tokenizers.ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    tokens = torch.tensor([tokenizer.encode(TEXT).ids])
    model = transformers.GPT2LMHeadModel.from_pretrained(folder).double()
    saved = {"text": torch.tensor(list(TEXT.encode()), dtype=torch.uint8), "tokens": tokens}
    saved["last_logits"] = model(tokens).logits[0, -4:]
    options = peft.LoraConfig(r=4, lora_alpha=12, target_modules=["c_attn", "mlp.c_proj"], fan_in_fan_out=True)
    adapted = peft.get_peft_model(model, options).eval()
    factors = {name.replace(".default", ""): value for name, value in adapted.named_parameters() if value.requires_grad}
    for name, factor in factors.items():
        if "lora_B" in name:
            torch.nn.init.normal_(factor, std=0.02)
    saved["loss"] = torch.nn.functional.cross_entropy(adapted(tokens).logits[0, :-1], tokens[0, 1:])
    saved["loss"].backward()
    for name, factor in factors.items():
        saved[name] = factor
        saved["gradient." + name.removeprefix("base_model.model.transformer.")] = factor.grad
    saved["merged_logits"] = adapted.merge_and_unload()(tokens).logits[0, -4:]
    narrowed = {name: (value.float() if value.is_floating_point() else value).detach() for name, value in saved.items()}
    save_file(narrowed, folder / "reference.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    if len(sys.argv) > 1:
        save_reference(Path(sys.argv[1]))
    else:
        make_model(Path(__file__).with_suffix(""))
        save_reference(Path(__file__).with_suffix(""))
