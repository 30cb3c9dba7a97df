"""Photons that scatter through a slab. Exactly 1 / (1 + depth / 2) of them get through."""

import verisweep


@verisweep.compiled
def transmit(depth: float = 3.0, photons: int = 1000, *, rng):
    """A photon flies an exponential distance along a line, and then goes forwards or backwards."""
    through = 0
    for _ in range(photons):
        place = rng.exponential()
        while 0 < place < depth:
            place += rng.exponential() if rng.random() < 0.5 else -rng.exponential()
        through += place >= depth
    return {"transmitted": through / photons}
