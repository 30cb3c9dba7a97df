"""The 25 integers with which James's RLUXUT and RLUXIN save and restore a generator.

The first 24 are a ring with x[t] in slot 24 - t mod 24. The last is I + 100 J + 10^4 j + 10^6 level, negative
if there is a borrow: I and J are the slots that the next step reads, and j numbers of the block are spent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.errors import InputError
from verikernels.ranlux.problem.engines import BASE, MODULUS, WORDS
from verikernels.ranlux.problem.seeding import pack


class Restart(NamedTuple):
    level: int
    state: Array
    """The (19, 1) state at the start of the block."""
    spent: int
    phase: int
    """The steps before the block, modulo 24."""


def to_vector(level: int, state: Array, spent: int, phase: int) -> list[int]:
    window = int.from_bytes(state[:WORDS].astype("<u4").tobytes(), "little")
    digits, borrow = _stepped(_digits(window), int(state[WORDS, 0]), spent)
    t = phase + spent
    last = 24 - t % 24 + 100 * (24 - (t - 10) % 24) + 10**4 * spent + 10**6 * level
    return [*(digits[(24 - slot - t) % 24] for slot in range(1, 25)), -last if borrow else last]


def from_vector(vector: Sequence[int]) -> Restart:
    try:
        given = np.asarray(vector)
    except ValueError:
        raise InputError("vector is ragged; give the 25 integers of RLUXUT in one list") from None
    if given.shape != (25,) or given.dtype.kind not in "iu":
        raise InputError(
            f"vector is {given.dtype} of shape {given.shape}; give the 25 integers of RLUXUT, as int"
        )
    *ring, last = given.tolist()
    level, spent, lag, oldest = abs(last) // 10**6, *(abs(last) // 100**k % 100 for k in (2, 1, 0))
    if not (1 <= oldest <= 24 and lag == (oldest + 9) % 24 + 1 and spent < 24 and level < 5):
        raise InputError(
            f"vector ends in {last}, which is not a position in a generator of level 0 to 4; it is damaged"
        )
    if not 0 <= min(ring) <= max(ring) < BASE:
        raise InputError(f"vector's first 24 integers must lie from 0 to {BASE - 1}; it is damaged")
    digits, borrow = [ring[(oldest - 1 - k) % 24] for k in range(24)], int(last < 0)
    window = sum(digit * BASE**k for k, digit in enumerate(digits))
    number = (window - window // BASE**14 + borrow) % MODULUS
    if number == 0:
        raise InputError("vector is a state that never changes, such as all zeros; it is damaged")
    if spent:
        # Back to the start of the block. Stepping forward again shows whether a generator can have been here.
        now, number = (digits, borrow), number * BASE**spent % MODULUS
        window = number * BASE**24 // MODULUS
        digits, borrow = _digits(window), number - window + window // BASE**14
        if _stepped(digits, borrow, spent) != now:
            raise InputError("vector is not a state that the recurrence reaches; it is damaged")
    return Restart(
        level, pack(np.array(digits, np.uint32)[:, None], borrow), spent, (24 - oldest - spent) % 24
    )


def _digits(window: int) -> list[int]:
    return [window // BASE**k % BASE for k in range(24)]


def _stepped(digits: list[int], borrow: int, steps: int) -> tuple[list[int], int]:
    for _ in range(steps):
        difference = digits[-10] - digits[0] - borrow
        digits, borrow = [*digits[1:], difference % BASE], int(difference < 0)
    return digits, borrow
