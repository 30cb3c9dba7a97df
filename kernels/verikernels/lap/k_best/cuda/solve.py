"""Launches best.cu, search.cu and lists.cu in turn, on as many problems at once as the workspace allows."""

import numpy as np

from verikernels._runtime.backends import Array
from verikernels._runtime.cuda_functions import address, device_limits, struct
from verikernels._runtime.pauses import launch_until_done
from verikernels.lap.k_best.launch import Layout, allocate, function, lines, lines_that_fit, shares
from verikernels.lap.k_best.records import Lists, Padded

FIND_BEST = function("cuda/best.cu", "find_best")
SEARCH = function("cuda/search.cu", "search")
PRICE_ENTRIES = function("cuda/lists.cu", "price_entries")
MERGE_RUNS = function("cuda/lists.cu", "merge_runs")
WRITE_LISTS = function("cuda/lists.cu", "write_lists")
FUNCTIONS = [FIND_BEST, SEARCH, PRICE_ENTRIES, MERGE_RUNS, WRITE_LISTS]

SHARED_BYTES = 48 * 1024
"""With the kernel's own 8 KiB, this fits on every GPU."""
_WARPS_A_MULTIPROCESSOR = 16
_BLOCK = 128


def solve(padded: Padded, lists: Lists) -> None:
    (total, rows, cols), k = padded.costs.shape, lists.objective.shape[1]
    best_block, search_block = block_sizes(total, rows, cols)
    near_layout = _near_layout(rows, cols, k, search_block // 32)
    offsets, shared_bytes = _shared_offsets(near_layout)
    spilled_layout = {name: shape for name, shape in near_layout.items() if name not in offsets}
    layouts = _best_layout(rows, cols), _search_layout(rows, cols, k), _list_layout(rows, cols, k)
    most = min(total, lines_that_fit(*layouts, spilled_layout))
    *workspaces, spilled = (allocate(most, layout) for layout in (*layouts, spilled_layout))
    for_best, for_search, unsorted = (lines(arrays.values()) for arrays in workspaces)
    best, near = lines([workspaces[0]["col_of"]]), _near_struct(near_layout, offsets, spilled)
    n_passes = (k - 1).bit_length()
    for first, count in shares(total, most):
        given, n_blocks = (lines(padded, first), lines(lists, first)), -(-count * k // _BLOCK)
        launch_until_done(FIND_BEST, count, best_block, *given, for_best)
        launch_until_done(
            SEARCH, count, search_block, *given, best, for_search, near, shared_bytes=shared_bytes
        )
        PRICE_ENTRIES(n_blocks, _BLOCK, *given, best, for_search, unsorted, np.int64(count))
        for done in range(n_passes):
            MERGE_RUNS(n_blocks, _BLOCK, *given, unsorted, np.int64(count), np.int32(done))
        WRITE_LISTS(n_blocks * rows, _BLOCK, *given, unsorted, np.int64(count), np.int32(n_passes))


def block_sizes(count: int, rows: int, cols: int) -> tuple[int, int]:
    """Choose the threads for each problem in best.cu and in search.cu. No result depends on them.

    A problem's searches get more warps where those would be idle.
    """
    warps = max(_WARPS_A_MULTIPROCESSOR * device_limits().multiprocessors // count, min(rows // 12, 8), 2)
    return min(32 * -(-max(rows, cols) // 32), 512), 32 * min(warps, -(-rows // 4), 16)


def _shared_offsets(layout: Layout) -> tuple[dict[str, int], int]:
    """Put each array that still fits in shared memory. Returns their offsets, and the bytes in all."""
    offsets, used = {}, 0
    for name, (length, kind) in layout.items():
        n_bytes = 8 * -(-length * np.dtype(kind).itemsize // 8)
        if used + n_bytes <= SHARED_BYTES:
            offsets[name], used = used, used + n_bytes
    return offsets, used


def _near_struct(layout: Layout, offsets: dict[str, int], spilled: dict[str, Array]) -> Array:
    words: list[int] = []
    for name, (length, _) in layout.items():
        words += (0, offsets[name]) if name in offsets else (address(spilled[name]), length)
    return struct(*words)


def _best_layout(rows: int, cols: int) -> Layout:
    """`BestWorkspace` in best.cu."""
    longer = max(rows, cols)
    return {
        "col_of": (rows, np.int32),
        "row_of": (cols, np.int32),
        "came_from": (longer, np.int32),
        "distance": (longer, float),
        "settled_at": (longer, float),
    }


def _search_layout(rows: int, cols: int, k: int) -> Layout:
    """`SearchWorkspace` in workspace.cuh."""
    n_edges = rows * (cols + 2) + cols
    return {
        "last": (rows + 1, np.int32),
        "column": (n_edges, np.int32),
        "slack": (n_edges, float),
        "place_of": (rows, np.int32),
        "edge": (k * rows, np.int32),
        "potential": (k * rows, float),
    }


def _near_layout(rows: int, cols: int, k: int, warps: int) -> Layout:
    """`NearWorkspace` in workspace.cuh."""
    n_places, n_columns = rows + 1, cols + rows
    return {
        "span": (n_places, np.int64),
        "potential": (n_places, float),
        "owner": (n_columns, np.int32),
        "price": (n_columns, float),
        "distance": (warps * n_places, float),
        "seen": (warps * n_places, np.int32),
        **dict.fromkeys(("length", "cheapest_change"), (rows, float)),
        **dict.fromkeys(("edge", "came_by", "came_from"), (n_places, np.int32)),
        "hub_slack": (n_columns, float),
        "is_barred": (n_columns, bool),
        "keys": (4 * k, float),
        "winners": (4 * k, np.int32),
        **dict.fromkeys(("slot_parent", "slot_place", "parent", "place", "left_column"), (k, np.int32)),
    }


def _list_layout(rows: int, cols: int, k: int) -> Layout:
    """`Unsorted` in lists.cu."""
    return {
        "assignment": (k * rows, np.int32),
        "objective": (k, float),
        "missed": (k, float),
        "taken": (k * -(-cols // 32), np.uint32),
        "orders": (2 * k, np.int32),
    }
