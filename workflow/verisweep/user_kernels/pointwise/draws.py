"""A function's random numbers. Each point's depend on the point alone, whichever process solves it."""

import random

import numpy as np

from verikernels.random_engines import DEFAULT, random_engines


def generator_of(engine: str, seed: int, replicate: int) -> np.random.Generator:
    """By default it is the one that `np.random.default_rng(seed).spawn(n)[replicate]` gives."""
    if engine != DEFAULT:
        return np.random.Generator(random_engines()[engine].bit_generator(seed, replicate))
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(replicate,)))


def seed_global_generators(key: str) -> None:
    """Forks start with equal states, so they would give different points the same numbers."""
    random.seed(key)
    np.random.seed(random.getrandbits(32))  # noqa: NPY002
