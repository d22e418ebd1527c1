"""The models that onnx_race.py knows by name. Each is fetched or exported once, into Tenon's cache folder."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tenon" / "onnx-models"


def convolution(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, taps, stride, padding=taps // 2, groups=groups, bias=False)


class ResidualBlock(nn.Module):
    """Convolutions with batch norm, given as (outputs, taps, stride), beside a shortcut. The names are timm's."""

    def __init__(self, inputs: int, layers: list[tuple[int, int, int]]) -> None:
        super().__init__()
        self.depth = len(layers)
        width, shrinking = inputs, 1
        for number, (outputs, taps, stride) in enumerate(layers, start=1):
            self.add_module(f"conv{number}", convolution(width, outputs, taps, stride))
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
            width, shrinking = outputs, shrinking * stride
        self.outputs = width
        self.downsample = nn.Sequential()
        if width != inputs or shrinking > 1:
            self.downsample = nn.Sequential(convolution(inputs, width, 1, shrinking), nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = self.get_submodule(f"bn{number}")(self.get_submodule(f"conv{number}")(y.relu() if number > 1 else y))
        return torch.relu(y + self.downsample(x))


class ResNet(nn.Module):
    def __init__(self, blocks_in_stage: list[int], has_bottlenecks: bool) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        inputs = 64
        for stage, count in enumerate(blocks_in_stage):
            blocks, width = nn.Sequential(), 64 << stage
            for place in range(count):
                first = (width, 3, 2 if stage > 0 and place == 0 else 1)
                layers = [(width, 1, 1), first, (4 * width, 1, 1)] if has_bottlenecks else [first, (width, 3, 1)]
                block = ResidualBlock(inputs, layers)
                blocks.append(block)
                inputs = block.outputs
            self.add_module(f"layer{stage + 1}", blocks)
        self.fc = nn.Linear(inputs, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        for stage in range(1, 5):
            x = self.get_submodule(f"layer{stage}")(x)
        logits: Tensor = self.fc(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))
        return logits


def clipped_layer(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs, taps, stride, groups), nn.BatchNorm2d(outputs), nn.ReLU6())


class InvertedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.has_shortcut = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            clipped_layer(inputs, wide, 1) if expansion > 1 else nn.Identity(),
            clipped_layer(wide, wide, 3, stride, groups=wide),
            convolution(wide, outputs, 1),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        return x + y if self.has_shortcut else y


def mobilenet_v2() -> nn.Module:
    """With random weights, and batch norm's statistics taken from random images."""
    torch.manual_seed(0)
    net, inputs = nn.Sequential(clipped_layer(3, 32, 3, 2)), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, count, stride in stages:
        for place in range(count):
            net.append(InvertedBlock(inputs, outputs, stride if place == 0 else 1, 1 if outputs == 16 else 6))
            inputs = outputs
    net += nn.Sequential(clipped_layer(inputs, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000))
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], net)
    return net


def trained(net: nn.Module, repository: str) -> nn.Module:
    net.load_state_dict(load_file(hf_hub_download(repository, "model.safetensors")))
    return net


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "resnet18": lambda: trained(ResNet([2, 2, 2, 2], has_bottlenecks=False), "timm/resnet18.a1_in1k"),
    "resnet50": lambda: trained(ResNet([3, 4, 6, 3], has_bottlenecks=True), "timm/resnet50.a1_in1k"),
    "mobilenet": mobilenet_v2,
}


def export(net: nn.Module, path: Path, by_torchscript: bool) -> None:
    """The file appears only once it is whole."""
    unfinished, images = path.with_suffix(".part"), (torch.zeros(2, 3, 224, 224),)
    if by_torchscript:
        axes = {"images": {0: "batch"}}
        torch.onnx.export(net.eval(), images, unfinished, input_names=["images"], dynamo=False, dynamic_axes=axes)
    else:
        shapes = ({0: "batch"},)
        torch.onnx.export(
            net.eval(), images, unfinished, input_names=["images"], dynamic_shapes=shapes, external_data=False,
            verbose=False,
        )  # fmt: skip
    unfinished.replace(path)


def file_of(name: str) -> Path:
    """A network's name may end in -torchscript, for PyTorch's older exporter."""
    if name == "minilm":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        export(NETWORKS[name.removesuffix("-torchscript")](), path, by_torchscript=name.endswith("-torchscript"))
    return path
