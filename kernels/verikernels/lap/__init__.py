"""Exact linear assignment, for many small problems or one large one, with a certificate for each answer."""

from verikernels.lap.api import linear_sum_assignment, solve, verify
from verikernels.lap.formats.files import read_costs
from verikernels.lap.problem.families import generate
from verikernels.lap.records import Certificate, Solution

__all__ = [
    "Certificate",
    "Solution",
    "generate",
    "linear_sum_assignment",
    "read_costs",
    "solve",
    "verify",
]
