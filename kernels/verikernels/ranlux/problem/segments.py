"""Splits a request's blocks into segments, so that even a few streams keep many lanes busy."""

from typing import NamedTuple

from verikernels.ranlux.problem.engines import Engine

LONGEST_SPAN = 2**20


class Cut(NamedTuple):
    first_block: int
    spent: int
    """How many numbers of the first block come before the request."""
    n_whole: int
    """How many blocks are used up by the end of the request."""
    span: int
    """The number of blocks in one segment."""
    n_segments: int


def cut(
    engine: Engine, n_streams: int, position: int, count: int, lanes: int, longest: int = LONGEST_SPAN
) -> Cut:
    """Split `count` numbers a stream, from `position` after the states, over about `lanes` lanes."""
    first_block, spent = divmod(position, engine.block)
    n_blocks = -(-(spent + count) // engine.block)
    wanted = max(lanes // (n_streams * engine.copies), -(-n_blocks // longest), 1)
    span = -(-n_blocks // wanted)
    return Cut(first_block, spent, (spent + count) // engine.block, span, -(-n_blocks // span))
