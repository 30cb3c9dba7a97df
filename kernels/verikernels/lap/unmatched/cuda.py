"""Launches steps.cu."""

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import address, struct
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.launch import group, share_rows, variants
from verikernels.lap.problem.unmatched import UnmatchedCosts
from verikernels.lap.records import Answers

FIND_LOSSES = variants("unmatched/steps.cu", "find_losses")
RESTORE = variants("unmatched/steps.cu", "restore")
FUNCTIONS = [*FIND_LOSSES.values(), *RESTORE.values()]


def find_losses(problems: Problems, used: UnmatchedCosts, losses: Problems) -> None:
    source, target, (grid, share) = group(problems), group(losses), share_rows(*problems.shape[:2])
    FIND_LOSSES[problems.dtype](grid, 128, source.batch, target.batch, *used, share)


def restore(
    problems: Problems,
    near: UnmatchedCosts,
    used: UnmatchedCosts,
    answers: Answers,
    paid: Array,
    advice: Array,
) -> None:
    assert problems.unmatched is not None
    whole, (count, _, cols) = group(problems), problems.shape
    sides = [struct(*map(address, side)) for side in zip(problems.unmatched, near, used, strict=True)]
    taken = namespace("cuda").empty((count, cols), np.bool_)
    RESTORE[problems.dtype](count, 32, whole.batch, *sides, *answers[:4], answers.status, paid, advice, taken)
