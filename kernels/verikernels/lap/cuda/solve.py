"""Launches the solver. A problem's size and costs pick its method, and its batch does not.

dense.cu finishes every problem, and a tiny one needs nothing else. A small one is first prepared by start.cu.
A larger one is first solved among its rows' cheapest columns (forest.cu) and screened against the full matrix
(screen.cu), a few times over. Where that does not suit its costs, start.cu prepares it instead, or for the
largest auction.cu finds duals under which it does. A launch that a problem does not need returns at once, so
nothing here waits, unless the device has a watchdog. Under a cost limit, cost_limit.cu runs before and after.
"""

from collections.abc import Iterator

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import address, device_limits, struct
from verikernels._runtime.pauses import launch_until_done
from verikernels.lap.cuda.start.launch import Turn, start
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.launch import NULL, STATIC_SHARED_BYTES, Group, group, share_rows, variants
from verikernels.lap.problem.limits import FEW_ROWS, ROOMY_INTEGER
from verikernels.lap.records import Answers, Certificate

_BLOCK_ROWS, _BLOCK_COLS = 1024, 1280
_SMALL_ROWS, _TESTED_ROWS = 128, 512
"""Up to the first, start.cu is the quicker on any costs. Beyond the second, it is too slow to go first."""
_AUCTION_BLOCK = 256
_TEAM_THREADS = 512
"""On each multiprocessor."""
_LANES = (4, 2, 1)
_PROGRESS_BYTES = 216
_COLD, _NO_SCRATCH = struct(0, 0, 0), struct(0, 0, 0, 0)
_PLANS = {(True, False): (8, 2), (True, True): (12, 4), (False, False): (12, 4), (False, True): (32, 6)}
"""The numbers of candidates and passes, by (one block holds the problem, the duals are warm).

Duals are also warm after an auction. With warm duals, longer lists work better on structured costs.
"""

BEGIN = variants("cuda/screen.cu", "begin")
RESUME = variants("cuda/screen.cu", "resume")
SCREEN = {checks: variants("cuda/screen.cu", "screen", int(checks)) for checks in (False, True)}
FOREST = {
    (candidates, lanes, in_block): variants(
        "cuda/forest.cu", "forest", candidates, lanes, int(in_block), cooperative=not in_block
    )
    for (in_block, _), (candidates, _) in _PLANS.items()
    for lanes in ([1] if in_block else _LANES)
}
AUCTION = variants("cuda/auction.cu", "auction", cooperative=True)
DENSE = {held: variants("cuda/dense.cu", "dense", held) for held in (1, 2, 4, 8, 16, 0)}
"""The variants of dense.cu, by the number of columns that a thread holds in registers."""
LOWEST_COSTS = variants("cuda/cost_limit.cu", "lowest_costs")
WORKING_LIMIT = variants("cuda/cost_limit.cu", "working_limit")
EXTEND = variants("cuda/cost_limit.cu", "extend")
FUNCTIONS = [
    f
    for by_dtype in (BEGIN, RESUME, *SCREEN.values(), *FOREST.values(), AUCTION, *DENSE.values())
    for f in by_dtype.values()
] + [*LOWEST_COSTS.values(), *WORKING_LIMIT.values(), *EXTEND.values()]


def solve(problems: Problems, warm: Answers | None, answers: Answers, certificate: Certificate) -> None:
    out = struct(*map(address, (*answers, certificate.verdict, certificate.duality_gap)))
    earlier = _COLD if warm is None else struct(*map(address, warm[:3]))
    # Integers are not rounded, so only a limit that leaves no headroom needs a lower one.
    if problems.limit is None or (problems.dtype.kind == "i" and problems.limit <= ROOMY_INTEGER):
        for part in _groups(problems):
            _solve_group(part, earlier, out)
        return
    cupy, count = namespace("cuda"), problems.shape[0]
    # By problem: the working limit, the size of the smallest cost, and whether the costs share an offset.
    memory = cupy.cuda.alloc(17 * count)
    limits, sizes, offsets = (memory + 8 * count * k for k in range(3))
    for part in _groups(problems):
        workspace = cupy.cuda.alloc(part.count * (32 * part.longer + 8 * part.shorter))
        lane_bits = 3 if part.longer <= 512 else 5
        grid = part.count * -(-part.shorter // (128 >> lane_bits))
        LOWEST_COSTS[part.dtype](grid, 128, part.batch, workspace, np.int32(lane_bits))
        WORKING_LIMIT[part.dtype](part.count, 32, part.batch, workspace, limits, offsets, sizes)
        _solve_group(part.under(limits.ptr, offsets.ptr), earlier, out)
        part.launch_search(EXTEND, part.search_block, part.batch, limits, sizes, out, workspace)


def _solve_group(part: Group, earlier: Array, out: Array) -> None:
    scratch, _memory = _prepare(part, earlier)
    held, block = dense_shape(part.shorter, part.longer)
    shared_bytes = 8 * part.shorter + 16 * part.longer if held else 0
    if part.longer <= 32:
        held, shared_bytes = 1, shared_bytes + 8 * part.shorter * part.longer
    overflow = NULL
    if not held:
        overflow = namespace("cuda").empty(part.count * (8 * part.shorter + 40 * part.longer), np.uint8)
    arguments = (part.batch, scratch, earlier, out, overflow)
    part.launch_search(DENSE[held], block, *arguments, shared_bytes=shared_bytes)


def dense_shape(shorter: int, longer: int) -> tuple[int, int]:
    """Choose how many columns a thread of dense.cu holds, and the block size."""
    if longer <= 64:
        return 2, 32
    held = 4 if longer <= 2048 else 8 if longer <= 4096 else 16
    if longer > 8192 or 8 * shorter + 16 * longer + STATIC_SHARED_BYTES > device_limits().shared_bytes:
        return 0, 1024
    return held, 32 * -(-longer // (32 * held))


def _team_shape(count: int, shorter: int, longer: int) -> tuple[int, int, int]:
    """Choose forest.cu's threads per row, block size, and blocks per problem."""
    room = _TEAM_THREADS * device_limits().multiprocessors
    # A round takes as long as one thread does, so rows are spread over threads that would be idle.
    lanes = next((lanes for lanes in _LANES if count * shorter * lanes <= room), 1)
    block = 256 if lanes > 1 else 128
    threads = max(shorter * lanes, min(longer // 4, room // count))
    return lanes, block, -(-threads // block)


def _groups(problems: Problems) -> Iterator[Group]:
    """Split a batch into groups that use the same method and whose sides are within a factor of two."""
    if problems.sizes is None:
        yield group(problems)
        return
    shorter, longer = problems.sizes.min(axis=1), problems.sizes.max(axis=1)
    short_octave, long_octave = (
        np.frexp(np.maximum(side, least) - 1)[1] for side, least in ((shorter, 32), (longer, 32))
    )
    kinds = (short_octave * 32 + long_octave) * 2 + (longer > _BLOCK_COLS)
    for kind in np.unique(kinds):
        yield group(problems, np.flatnonzero(kinds == kind))


def _prepare(part: Group, earlier: Array) -> tuple[Array, object]:
    """Find duals, and match as many rows as can be matched at once. Returns `Scratch` and its memory."""
    n, m, is_warm, in_block = part.shorter, part.longer, earlier is not _COLD, _in_block(part)
    may_balance = in_block and not is_warm and (n > 32 or m > 64)
    if n <= FEW_ROWS and not may_balance:
        return _NO_SCRATCH, None
    has_forests = not may_balance or n > (_TESTED_ROWS if part.limited else _SMALL_ROWS)
    has_auction = n > _BLOCK_ROWS
    candidates = _PLANS[in_block, has_auction or is_warm][0] if has_forests else 0
    workspace_bytes, progress_bytes = (
        part.count * (80 * m + (16 + 12 * candidates) * n),
        part.count * _PROGRESS_BYTES,
    )
    memory = namespace("cuda").cuda.alloc(workspace_bytes + progress_bytes)
    layout = (memory.ptr, memory.ptr + workspace_bytes, candidates)
    scratch = struct(*layout, 0)
    if not has_forests:
        start(part, scratch, Turn.ALONE)
        return scratch, memory
    if may_balance and n <= _TESTED_ROWS:
        start(part, scratch, Turn.BEFORE_FORESTS)
    else:
        (memory + workspace_bytes).memset_async(0, progress_bytes)
    if is_warm:
        RESUME[part.dtype](part.count, 128 if in_block else 1024, part.batch, scratch, earlier)
    else:
        BEGIN[part.dtype](part.count * -(-m // 32), 1024 if has_auction else 128, part.batch, scratch)
    _match_candidates(part, scratch, is_warm=is_warm, checks=is_warm)
    if may_balance:
        start(part, scratch, Turn.AFTER_FORESTS)
    elif has_auction:
        _auction(part, scratch)
        _match_candidates(part, struct(*layout, 1), is_warm=True, checks=False)
    return scratch, memory


def _in_block(part: Group) -> bool:
    return part.shorter <= _BLOCK_ROWS and part.longer <= _BLOCK_COLS


def _match_candidates(part: Group, scratch: Array, *, is_warm: bool, checks: bool) -> None:
    """Launch screen.cu and forest.cu in turn. With `checks`, the first screen also finds illegal costs."""
    n, m, in_block, state = part.shorter, part.longer, _in_block(part), (part.batch, scratch)
    candidates, passes = _PLANS[in_block, is_warm]
    if in_block:
        lanes, block, blocks = 1, 32 * -(-n // 32), 1
    else:
        lanes, block, blocks = _team_shape(part.count, n, m)
    forest = FOREST[candidates, lanes, in_block][part.dtype]
    # A launch's blocks must all be resident.
    teams = part.count if in_block else forest.resident_blocks(block, _TEAM_THREADS // block) // blocks
    shared_bytes = 40 * m + 12 * n + 8 if in_block else 0
    screen_grid, share = share_rows(part.count, n)
    passes = passes if teams else 0
    for done in range(passes + 1):
        count, screen = candidates if done < passes else 0, SCREEN[checks and not done][part.dtype]
        screen(screen_grid, 128, *state, np.int32(done), np.int32(count), share)
        if not count:
            break
        for first in range(0, part.count, teams):
            grid = min(teams, part.count - first) * blocks
            arguments = (*state, *map(np.int32, (done, first, blocks)))
            launch_until_done(forest, grid, block, *arguments, shared_bytes=shared_bytes, is_brief=in_block)


def _auction(part: Group, scratch: Array) -> None:
    resident = AUCTION[part.dtype].resident_blocks(_AUCTION_BLOCK, 2)
    for first in range(0, part.count, resident):
        count = min(resident, part.count - first)
        blocks = resident // count
        arguments = (part.batch, scratch, *map(np.int32, (first, blocks)))
        launch_until_done(AUCTION[part.dtype], count * blocks, _AUCTION_BLOCK, *arguments)
