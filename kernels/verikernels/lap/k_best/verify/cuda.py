"""Launches entries.cu and missing.cu."""

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import device_limits, struct
from verikernels._runtime.watchdog import spans
from verikernels.lap.k_best.launch import Layout, allocate, function, lines, lines_that_fit, shares
from verikernels.lap.k_best.records import Lists, Padded, Rules

READ_ENTRIES = function("verify/entries.cu", "read_entries")
JUDGE_LISTS = function("verify/entries.cu", "judge_lists")
GROW_TREES = function("verify/missing.cu", "grow_trees")
SEARCH_BRANCHES = function("verify/missing.cu", "search_branches", if_overdue="split the problem")
FUNCTIONS = [READ_ENTRIES, JUDGE_LISTS, GROW_TREES, SEARCH_BRANCHES]

JUDGE_THREADS = 256
_WARPS_A_MULTIPROCESSOR = 24
_FIRST_SPAN = 256


def certify(padded: Padded, is_legal: Array, lists: Lists, rules: Rules) -> tuple[Array, Array]:
    """Return each list's verdict and gap. An empty list fails here."""
    cupy, (total, rows, cols), k = namespace("cuda"), padded.costs.shape, lists.objective.shape[1]
    certificate = cupy.empty(total, np.int8), cupy.empty(total)
    by_problem, by_warp = _findings_layout(rows, cols, k), _scratch_layout(rows, cols)
    most = min(total, lines_that_fit(by_problem))
    n_warps = min(
        most * k, lines_that_fit(by_warp), _WARPS_A_MULTIPROCESSOR * device_limits().multiprocessors
    )
    findings, scratch = allocate(most, by_problem), allocate(n_warps, by_warp)
    for first, count in shares(total, most):
        given = lines(padded, first), lines(lists, first), lines(findings.values())
        out = lines(certificate, first)
        findings["first_change"].fill(k)
        READ_ENTRIES(-(-count * k // 128), 128, *given, struct(*rules), np.int64(count))
        JUDGE_LISTS(count, JUDGE_THREADS, *given, struct(*rules), lines([is_legal], first), out)
        for span in spans(k, _FIRST_SPAN):
            GROW_TREES(count, 32, *given, out, *map(np.int32, span))
        for start, stop in spans(count * k, _FIRST_SPAN):
            tasks = map(np.int64, (count, start, stop))
            SEARCH_BRANCHES(min(n_warps, stop - start), 32, *given, lines(scratch.values()), out, *tasks)
    return certificate


def _findings_layout(rows: int, cols: int, k: int) -> Layout:
    """`Findings` in entries.cuh."""
    return {
        **dict.fromkeys(("excess", "objective", "pair_size", "missed", "miss_size"), (k, float)),
        "used": (k * -(-cols // 32), np.uint32),
        **dict.fromkeys(("branch_level", "first_branch", "next_branch"), (k, np.int32)),
        **dict.fromkeys(("first_change", "row_at", "n_options"), (rows, np.int32)),
        "option": (rows * (cols + 1), np.int32),
        "option_slack": (rows * (cols + 1), float),
        **dict.fromkeys(("bound", "toll"), (1, float)),
    }


def _scratch_layout(rows: int, cols: int) -> Layout:
    """`Scratch` in missing.cu."""
    for_lanes = 32 * (rows + 1)
    return {
        "holder": (cols, np.int32),
        "held": (rows, np.int32),
        "held_slack": (rows, float),
        "label": (for_lanes, float),
        "is_queued": (for_lanes, bool),
        **dict.fromkeys(("queue", "labelled"), (for_lanes, np.int16)),
    }
