"""Hands gathered problems to their back end's solver and verifier."""

import numpy as np

from verikernels._runtime.backends import Array, back_end, empty_together
from verikernels.lap import unmatched
from verikernels.lap.problem.batch import Problems
from verikernels.lap.records import Answers, Certificate
from verikernels.verdicts import Verdict

_INT8, _INT32, _INT64, _FLOAT64 = map(np.dtype, (np.int8, np.int32, np.int64, np.float64))
_VERIFIERS = {"cpu": "verify.cpu", "cuda": "verify.cuda"}


def solve_problems(
    problems: Problems, warm: Answers | None = None, proves: bool = False
) -> tuple[Answers, Certificate, Array]:
    """Return the answers, their certificate, and each problem's sum of unmatched costs or None.

    The certificate is marked as unchecked, unless `proves` asks for it.
    """
    (count, rows, cols), work = problems.shape, _FLOAT64 if problems.dtype.kind == "f" else _INT64
    *arrays, verdict, gap = empty_together(
        problems.backend,
        (
            ((count, rows), _INT32),
            ((count, rows), work),
            ((count, cols), work),
            ((count,), work),
            ((count, 2), _INT64),
            ((count,), _INT8),
            ((count,), _INT8),
            ((count,), _FLOAT64),
        ),
    )
    answers, certificate = Answers(*arrays), Certificate(verdict, gap)
    left_out = None
    if problems.unmatched is not None:
        verdict.fill(int(Verdict.UNCHECKED))
        gap.fill(np.nan)
        left_out = unmatched.solve(problems, warm, answers, lambda *given: solve_problems(*given)[0])
    elif problems.backend == "cpu":
        back_end(__package__, "cpu.solve").solve(problems, warm, answers, certificate, proves)
        return answers, certificate, None
    else:
        back_end(__package__, "cuda.solve").solve(problems, warm, answers, certificate)
    if proves:
        certify_answers(problems, answers, certificate, left_out)
    return answers, certificate, left_out


def certify_answers(
    problems: Problems, answers: Answers, certificate: Certificate, left_out: Array = None
) -> None:
    """Fill in the certificate. `left_out` is each problem's claimed sum of unmatched costs, if any."""
    if problems.unmatched is None:
        back_end(__package__, _VERIFIERS[problems.backend]).certify(problems, answers, certificate)
    else:
        back_end(__package__, "verify.unmatched").certify(problems, answers, certificate, left_out)


def blank_certificate(problems: Problems) -> Certificate:
    shape = problems.shape[:1]
    return Certificate(*empty_together(problems.backend, ((shape, _INT8), (shape, _FLOAT64))))
