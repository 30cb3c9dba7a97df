"""Launches best.cu, search.cu and lists.cu in turn, on as many problems at once as the workspace allows."""

import numpy as np

from verikernels._runtime.pauses import launch_until_done
from verikernels.lap.k_best.launch import Layout, allocate, function, lines, lines_that_fit, shares
from verikernels.lap.k_best.records import Lists, Padded

FIND_BEST = function("cuda/best.cu", "find_best")
SEARCH = function("cuda/search.cu", "search", is_watched=True)
PRICE_ENTRIES = function("cuda/lists.cu", "price_entries")
MERGE_RUNS = function("cuda/lists.cu", "merge_runs")
WRITE_LISTS = function("cuda/lists.cu", "write_lists")
FUNCTIONS = [FIND_BEST, SEARCH, PRICE_ENTRIES, MERGE_RUNS, WRITE_LISTS]

_BLOCK = 128


def solve(padded: Padded, lists: Lists) -> None:
    (total, rows, cols), k = padded.costs.shape, lists.objective.shape[1]
    best_block, search_block = block_sizes(rows, cols)
    layouts = (
        _best_layout(rows, cols),
        _search_layout(rows, cols, k, search_block),
        _list_layout(rows, cols, k),
    )
    most = min(total, lines_that_fit(*layouts))
    workspaces = [allocate(most, layout) for layout in layouts]
    best_struct, search_struct, unsorted = (lines(arrays.values()) for arrays in workspaces)
    best, n_passes = lines([workspaces[0]["col_of"]]), (k - 1).bit_length()
    for first, count in shares(total, most):
        given, n_blocks = (lines(padded, first), lines(lists, first)), -(-count * k // _BLOCK)
        launch_until_done(FIND_BEST, count, best_block, *given, best_struct)
        launch_until_done(SEARCH, count, search_block, *given, best, search_struct)
        PRICE_ENTRIES(n_blocks, _BLOCK, *given, best, search_struct, unsorted, np.int64(count))
        for done in range(n_passes):
            MERGE_RUNS(n_blocks, _BLOCK, *given, unsorted, np.int64(count), np.int32(done))
        WRITE_LISTS(n_blocks * rows, _BLOCK, *given, unsorted, np.int64(count), np.int32(n_passes))


def block_sizes(rows: int, cols: int) -> tuple[int, int]:
    """Choose the threads for each problem in best.cu and in search.cu. No result depends on them."""
    return min(32 * -(-max(rows, cols) // 32), 512), min(32 * -(-rows // 64), 256)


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


def _search_layout(rows: int, cols: int, k: int, threads: int) -> Layout:
    """`SearchWorkspace` in workspace.cuh."""
    n_nodes, n_columns, n_edges = rows + 1, cols + rows, rows * (cols + 2) + cols
    return {
        "last": (n_nodes, np.int32),
        "column": (n_edges, np.int32),
        "slack": (n_edges, float),
        "hub_slack": (n_columns, float),
        "row_at": (n_nodes, np.int32),
        "place_of": (rows, np.int32),
        "owner": (n_columns, np.int32),
        "price": (n_columns, float),
        "cheapest_change": (rows, float),
        "closing": (rows, float),
        "is_barred": (n_columns, bool),
        "distance": (threads * n_nodes, float),
        "seen": (threads * n_nodes, np.int32),
        "came_by": (n_nodes, np.int32),
        "came_from": (n_nodes, np.int32),
        "edge": (k * rows, np.int32),
        "parent": (k, np.int32),
        "place": (k, np.int32),
        "potential": (k * rows, float),
        "slot_parent": (k, np.int32),
        "slot_place": (k, np.int32),
        "winners": (4 * k, np.int32),
        "keys": (4 * k, float),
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
