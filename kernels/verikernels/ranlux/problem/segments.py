"""Cutting a request's blocks into segments, so that few streams still keep many lanes busy."""

from typing import NamedTuple

from verikernels.ranlux.problem.engines import Engine

_LONGEST_SPAN = 2**20


class Cut(NamedTuple):
    first_block: int
    spent: int
    """Numbers of the first block that lie before the request."""
    n_whole: int
    """Blocks that are used up by the end of the request."""
    span: int
    """Blocks of one segment."""
    n_segments: int


def cut(engine: Engine, n_streams: int, position: int, count: int, lanes: int) -> Cut:
    """For `count` numbers a stream, from `position` beyond the states, on about `lanes` lanes."""
    first_block, spent = divmod(position, engine.block)
    n_blocks = -(-(spent + count) // engine.block)
    wanted = max(lanes // (n_streams * engine.copies), -(-n_blocks // _LONGEST_SPAN), 1)
    span = -(-n_blocks // wanted)
    return Cut(first_block, spent, (spent + count) // engine.block, span, -(-n_blocks // span))
