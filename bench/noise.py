"""Reproducible inputs, equal to those of tests/support/noise.hpp."""

import math

import numpy as np


def noise(shape, seed, scale=1.0, dtype=np.float32):
    """Uniform in [-scale, scale), from an integer hash that tests/support/noise.hpp repeats."""
    h = np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(seed * 0x9E3779B9 % 2**32)
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)
    return (((h ^ (h >> 16)) / 2.0**31 - 1.0) * scale).astype(dtype).reshape(shape)


def labels(count, classes, seed):
    return ((noise((count,), seed, dtype=np.float64) + 1) / 2 * classes).astype(np.int64)
