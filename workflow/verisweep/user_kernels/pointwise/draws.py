"""A function's random numbers. Each point's depend on the point alone, whichever process solves it."""

import random

import numpy as np


def generator_of(seed: int, replicate: int) -> np.random.Generator:
    """The generator that `np.random.default_rng(seed).spawn(n)[replicate]` gives."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(replicate,)))


def seed_global_generators(key: str) -> None:
    """Forks start with equal states, so they would give different points the same numbers."""
    random.seed(key)
    np.random.seed(random.getrandbits(32))  # noqa: NPY002
