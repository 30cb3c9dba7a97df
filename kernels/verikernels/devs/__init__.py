"""Parallel DEVS: models written once in Python, and run in CUDA, under Numba or by a reference simulator."""

from verikernels._compiler.library.maths import cos, exp, log, power, sin
from verikernels.devs.api import build, flatten, solve
from verikernels.devs.formats.scenarios import add_scenario
from verikernels.devs.problem.atomic import Atomic, Input, Output, Parameter, Queue, State
from verikernels.devs.problem.cells import Cell
from verikernels.devs.problem.coupled import Coupled
from verikernels.devs.problem.grids import add_grid
from verikernels.devs.problem.layout import Kind
from verikernels.devs.problem.network import Network
from verikernels.devs.records import Solution, Trace

__all__ = [
    "Atomic",
    "Cell",
    "Coupled",
    "Input",
    "Kind",
    "Network",
    "Output",
    "Parameter",
    "Queue",
    "Solution",
    "State",
    "Trace",
    "add_grid",
    "add_scenario",
    "build",
    "cos",
    "exp",
    "flatten",
    "log",
    "power",
    "sin",
    "solve",
]
