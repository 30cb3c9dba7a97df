"""Exact linear assignment, for many small problems or one large one, with a certificate for each answer."""

from verikernels.lap.api import solve, verify
from verikernels.lap.formats.files import read_costs
from verikernels.lap.problem.families import generate
from verikernels.lap.records import Certificate, Solution
from verikernels.lap.scipy_stand_in import linear_sum_assignment

__all__ = [
    "Certificate",
    "Solution",
    "generate",
    "linear_sum_assignment",
    "read_costs",
    "solve",
    "verify",
]
