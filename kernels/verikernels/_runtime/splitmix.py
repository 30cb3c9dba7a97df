"""A counter-based generator for NumPy, CuPy and Numba alike. splitmix.cuh has the same for CUDA."""

from typing import Any

import numpy as np

STEP = 0x9E3779B97F4A7C15
"""What each draw adds to a stream's state."""


def draw(key: Any, index: Any) -> Any:
    """Draw number `index` of the SplitMix64 stream that starts at `key` (Steele, Lea and Flood, 2014)."""
    z = key + (index + np.uint64(1)) * np.uint64(STEP)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def keys_of(root: int, seeds: Any, replicates: Any) -> Any:
    """Return the key of each (seed, replicate) pair in two NumPy arrays. Each use has its own `root`."""
    return draw(draw(np.full(1, root, np.uint64), seeds.astype(np.uint64)), replicates.astype(np.uint64))


def plain_draw(key: int, index: int) -> int:
    """Compute `draw` with Python's own integers, for the reference implementations."""
    z = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31
