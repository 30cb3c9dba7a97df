"""Launches verify.cu."""

import numpy as np

from verikernels.backends import namespace
from verikernels.compiling import address, struct
from verikernels.lap.launch import group, share_rows, variants
from verikernels.lap.problems import Problems
from verikernels.lap.records import Answers, Certificate

CHECK_ROWS = variants("verify.cu", "check_rows")
JUDGE = variants("verify.cu", "judge")
FUNCTIONS = [*CHECK_ROWS.values(), *JUDGE.values()]


def certify(problems: Problems, answers: Answers, certificate: Certificate) -> None:
    cupy, (count, rows, cols), whole = namespace("cuda"), problems.shape, group(problems)
    claims = struct(*map(address, (*answers[:4], answers.status)))
    findings, uses = cupy.empty((count, rows, 2)), cupy.zeros((count, cols), np.int32)
    verdict, gap = certificate.verdict, certificate.duality_gap
    grid, share = share_rows(count, rows, least=4)
    CHECK_ROWS[problems.dtype](grid, 128, whole.batch, claims, findings, uses, share)
    JUDGE[problems.dtype](count, 32, whole.batch, claims, findings, uses, verdict, gap)
