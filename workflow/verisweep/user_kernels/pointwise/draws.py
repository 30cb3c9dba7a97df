"""A function's random numbers. Each point's depend on the point alone, whichever process solves it."""

import pickle
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from verikernels.errors import InputError

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def generator_of(seed: int, replicate: int) -> np.random.Generator:
    """The generator that `np.random.default_rng(seed).spawn(n)[replicate]` gives."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(replicate,)))


def seed_global_generators(key: str) -> None:
    """Forks start with equal states, so they would give different points the same numbers."""
    random.seed(key)
    np.random.seed(random.getrandbits(32))  # noqa: NPY002


def guard_of_shared_generators(namespaces: Iterable[Mapping[str, Any]]) -> Callable[[], None] | None:
    """Returns a function that raises if a module's own generator has been used, or None if there is none."""
    shared = {
        id(value): (name, value)
        for namespace in namespaces
        for name, value in namespace.items()
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
    }
    states = {key: pickle.dumps(generator) for key, (_, generator) in shared.items()}

    def guard() -> None:
        for key, (name, generator) in shared.items():
            before, states[key] = states[key], pickle.dumps(generator)
            if before != states[key]:
                raise InputError(
                    f"it draws from {name}, a generator that the points share, so their numbers would repeat "
                    "and depend on their order; take an argument rng, and draw from that"
                )

    return guard if shared else None
