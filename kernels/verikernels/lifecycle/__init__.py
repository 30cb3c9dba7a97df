"""A household's savings over a finite life, under income risk, with a certificate of optimality."""

from verikernels.lifecycle.api import solve, verify
from verikernels.lifecycle.formats.life_tables import read_survival
from verikernels.lifecycle.own_model.description.declarations import (
    AR1,
    Choice,
    Grid,
    LogNormal,
    Normal,
    Parameter,
    Problem,
    Profile,
    Shock,
    State,
)
from verikernels.lifecycle.problem.model import Model
from verikernels.lifecycle.records import Certificate, Moments, Solution

__all__ = [
    "AR1",
    "Certificate",
    "Choice",
    "Grid",
    "LogNormal",
    "Model",
    "Moments",
    "Normal",
    "Parameter",
    "Problem",
    "Profile",
    "Shock",
    "Solution",
    "State",
    "read_survival",
    "solve",
    "verify",
]
