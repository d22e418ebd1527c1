#!/usr/bin/env python3
"""Has PyTorch run the cases of spatial_test.cpp, and saves its operands and results in fixtures/spatial.npz.

Needs torch and numpy.
"""

import importlib
import math
from pathlib import Path
from typing import Any

# By name, since they are not installed with the linters.
torch, numpy = map(importlib.import_module, ["torch", "numpy"])
F = torch.nn.functional


def results() -> dict[str, Any]:
    torch.manual_seed(1)
    torch.set_default_dtype(torch.float64)
    line, plane, volume = torch.randn(1, 2, 8), torch.randn(1, 2, 5, 6), torch.randn(1, 2, 4, 3, 5)
    w1, w2, w3 = torch.randn(2, 2, 3), torch.randn(2, 2, 2, 3), torch.randn(2, 1, 2, 2, 3)
    return {
        "x1": line,
        "x2": plane,
        "x3": volume,
        "w1": w1,
        "w2": w2,
        "w3": w3,
        "causal_conv": F.conv1d(F.pad(line, (4, 0)), w1, dilation=2),
        "same_conv": F.conv2d(plane, w2, padding="same"),
        "strided_same_conv": F.conv2d(F.pad(plane, (0, 1, 0, 1)), w2, stride=2),
        "reflected_conv": F.conv2d(F.pad(plane, (1, 1, 1, 1), "reflect"), w2),
        "conv3d": F.conv3d(volume, w3, None, (2, 1, 1), (1, 0, 1), (2, 1, 1), 2),
        "conv3d_along_depth": F.conv3d(volume, w3[..., :1, :1], groups=2),
        "transposed1d": F.conv_transpose1d(line, w1, None, 2, 1, 1),
        "transposed_same": F.conv_transpose1d(line, w1, stride=2)[..., :-1],
        "transposed2d": F.conv_transpose2d(plane, w2, None, (1, 3), (0, 1), (1, 2), 1, (2, 1)),
        "transposed3d": F.conv_transpose3d(volume, w3, None, 2, 1, (1, 0, 1), 2),
        "max_pool1d": F.max_pool1d(line, 3, 2, ceil_mode=True),
        "dilated_max_pool": F.max_pool2d(plane, (2, 3), 2, 1, 2, ceil_mode=True),
        "widely_padded_max_pool": F.max_pool2d(F.pad(plane, (2, 2, 2, 2), value=-math.inf), 3),
        "max_pool3d": F.max_pool3d(volume, (3, 2, 2), 2, 1),
        "max_pool3d_indices": F.max_pool3d(volume, 2, ceil_mode=True, return_indices=True)[1],
        "dilated_indices": F.max_pool2d(plane.round(), 3, 1, 1, 2, return_indices=True)[1],
        "avg_pool1d": F.avg_pool1d(line, 3, 2, 1, ceil_mode=True),
        "avg_pool2d": F.avg_pool2d(plane, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        "avg_pool3d": F.avg_pool3d(volume, (3, 2, 2), 2, 1),
        "adaptive_avg_pool": F.adaptive_avg_pool2d(plane, (3, 4)),
        "tiled_avg_pool": F.adaptive_avg_pool2d(plane, (1, 3)),
        "adaptive_max_pool": F.adaptive_max_pool3d(volume, (3, 1, 7)),
        "nearest": F.interpolate(plane, (10, 4)),
        "nearest_exact": F.interpolate(line, 5, mode="nearest-exact"),
        "trilinear": F.interpolate(volume, (3, 4, 2), mode="trilinear"),
        "aligned_linear": F.interpolate(plane, (1, 9), mode="bilinear", align_corners=True),
        "cubic": F.interpolate(plane, (7, 4), mode="bicubic"),
        "antialiased_linear": F.interpolate(plane, (2, 8), mode="bilinear", antialias=True),
        "antialiased_cubic": F.interpolate(plane, (3, 2), mode="bicubic", antialias=True),
    }


if __name__ == "__main__":
    arrays = {name: value.numpy() for name, value in results().items()}
    numpy.savez(Path(__file__).resolve().parent / "fixtures" / "spatial.npz", **arrays)
