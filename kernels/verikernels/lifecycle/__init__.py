"""A household's savings over a finite life, under income risk, with a certificate of optimality."""

from verikernels.lifecycle.api import solve, verify
from verikernels.lifecycle.formats.life_tables import read_survival
from verikernels.lifecycle.problem.model import Model
from verikernels.lifecycle.records import Certificate, Moments, Solution

__all__ = ["Certificate", "Model", "Moments", "Solution", "read_survival", "solve", "verify"]
