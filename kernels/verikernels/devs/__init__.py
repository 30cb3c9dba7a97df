"""Parallel DEVS: models written once in Python, and run in CUDA, under Numba or by a reference simulator."""

from verikernels.devs.api import build, flatten, solve
from verikernels.devs.atomic import Atomic, Input, Output, Parameter, Queue, State
from verikernels.devs.cells import Cell
from verikernels.devs.coupled import Coupled
from verikernels.devs.grids import add_grid
from verikernels.devs.layout import Kind
from verikernels.devs.maths import cos, exp, log, power, sin
from verikernels.devs.network import Network
from verikernels.devs.records import Solution, Trace
from verikernels.devs.scenarios import add_scenario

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
