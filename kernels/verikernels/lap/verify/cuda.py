"""Launches certificate.cu, and under a cost limit cost_limit.cu."""

import numpy as np

from verikernels._runtime.backends import namespace
from verikernels._runtime.cuda_functions import address, struct
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.launch import group, share_rows, variants
from verikernels.lap.records import Answers, Certificate

JUDGED_BY_WARP, MOST_JUDGES = 129, 16
"""A warp of `judge` takes under this many rows and columns, until a problem has this many warps."""

FUSED = [2**15, 32]
CHECK_ROWS = variants("verify/certificate.cu", "check_rows")
JUDGE = variants("verify/certificate.cu", "judge")
LEVEL_OF = variants("verify/cost_limit.cu", "level_of")
CHECK_LIMIT = variants("verify/cost_limit.cu", "check_limit")
FUNCTIONS = [*CHECK_ROWS.values(), *JUDGE.values(), *LEVEL_OF.values(), *CHECK_LIMIT.values()]


def certify(problems: Problems, answers: Answers, certificate: Certificate) -> None:
    cupy, (count, rows, cols), whole = namespace("cuda"), problems.shape, group(problems)
    claims = struct(*map(address, (*answers[:4], answers.status)))
    memory = cupy.cuda.alloc(count * (16 * rows + 4 * cols))
    findings, verdict, gap = np.uint64(memory.ptr), certificate.verdict, certificate.duality_gap
    batch, tolerances = whole.batch, np.uint64(0)
    if problems.limit is not None:
        levels, tolerances = cupy.empty(count, problems.work_dtype), cupy.empty(count)
        LEVEL_OF[problems.dtype](count, whole.search_block, whole.batch, claims, levels)
        batch = whole.under(levels).batch
    warps, share = min(max(rows, cols) // JUDGED_BY_WARP + 1, MOST_JUDGES), 0
    if rows * cols <= FUSED[0]:
        warps = min(max(warps, -(-rows // (4 if count < 256 else FUSED[1]))), MOST_JUDGES)
        share = min(4 * -(-rows // (4 * warps)), 32)
    else:
        grid, rows_each = share_rows(count, rows, least=4)
        CHECK_ROWS[problems.dtype](grid, 128, batch, claims, findings, rows_each)
    JUDGE[problems.dtype](count, 32 * warps, batch, claims, findings, np.int32(share), verdict, gap, tolerances)
    if problems.limit is not None:
        workspace = cupy.empty(count * (16 * cols + 8 * rows), np.uint8)
        arguments = (whole.batch, claims, levels, tolerances, workspace, verdict, gap)
        whole.launch_search(CHECK_LIMIT, whole.search_block, *arguments)
