"""Launches certificate.cu, and under a cost limit cost_limit.cu."""

import numpy as np

from verikernels._runtime.backends import namespace
from verikernels._runtime.cuda_functions import address, struct
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.launch import NULL, group, share_rows, variants
from verikernels.lap.records import Answers, Certificate

JUDGED_BY_WARP, MOST_JUDGES = 129, 16
"""A warp of `judge` takes under this many rows and columns, until a problem has this many warps."""
_SMALL_PROBLEM, _SMALL_BATCH = 2**15, 2**22
"""Within these numbers of pairs, a second launch takes longer than it saves."""

CHECK_ROWS = variants("verify/certificate.cu", "check_rows")
JUDGE = {small: variants("verify/certificate.cu", "judge", int(small)) for small in (False, True)}
LEVEL_OF = variants("verify/cost_limit.cu", "level_of")
CHECK_LIMIT = variants("verify/cost_limit.cu", "check_limit")
FUNCTIONS = [
    f for by_dtype in (CHECK_ROWS, *JUDGE.values(), LEVEL_OF, CHECK_LIMIT) for f in by_dtype.values()
]


def certify(problems: Problems, answers: Answers, certificate: Certificate) -> None:
    (count, rows, cols), dtype, whole = problems.shape, problems.dtype, group(problems)
    claims = struct(*map(address, (*answers[:4], answers.status)))
    verdict, gap = certificate.verdict, certificate.duality_gap
    # `check_limit` uses the findings' memory again.
    findings = namespace("cuda").cuda.alloc(count * 16 * (rows + cols + 1))
    batch, tolerances = whole.batch, NULL
    if whole.limited:
        levels = findings + count * 16 * (rows + cols)
        LEVEL_OF[dtype](count, whole.search_block, whole.batch, claims, levels)
        batch, tolerances = whole.under(levels.ptr).batch, levels + 8 * count
    warps = min(max(rows, cols) // JUDGED_BY_WARP + 1, MOST_JUDGES)
    if is_small := rows * cols <= _SMALL_PROBLEM and count * rows * cols <= _SMALL_BATCH:
        warps = min(max(warps, -(-rows // 8)), MOST_JUDGES)
        share = np.int32(min(4 * -(-rows // (4 * warps)), 32))
    else:
        grid, share = share_rows(count, rows, least=4)
        CHECK_ROWS[dtype](grid, 128, batch, claims, findings, share)
    JUDGE[is_small][dtype](count, 32 * warps, batch, claims, findings, share, verdict, gap, tolerances)
    if whole.limited:
        arguments = (whole.batch, claims, levels, tolerances, findings, verdict, gap)
        whole.launch_search(CHECK_LIMIT, whole.search_block, *arguments)
