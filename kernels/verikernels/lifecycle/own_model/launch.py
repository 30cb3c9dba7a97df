"""Runs a model's stages on either back end. Each is translated and compiled when it is first needed."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from verikernels._compiler.code import Faults
from verikernels._runtime.backends import Array, Backend, back_end, namespace
from verikernels._runtime.cuda_functions import CudaFunction, struct
from verikernels.lifecycle.own_model.translation.machine import Stage, translate_stage
from verikernels.lifecycle.own_model.translation.plan import Plan

BLOCK = 128
TURN_SHIFT = 43
"""A fault's word has the number of its launch from this bit on."""
_SOURCE = Path(__file__).with_name("stage.cu")

StageFunction = Callable[[Any, int], None]


class Launch(NamedTuple):
    n_points: int
    size: int
    """The stage's indices for each point."""
    given_words: int
    workspace_words: int
    turn: int
    age: int
    now: int
    later: int
    spare: int
    step: int
    count: int  # type: ignore[assignment]


Runner = Callable[[Launch, float], None]
"""Takes a launch, and about the seconds that it would take one core."""


@lru_cache(maxsize=256)
def cuda_function(cpp: str) -> CudaFunction:
    return CudaFunction(_SOURCE, "run_stage", generated=(("functions", cpp),))


class Stages:
    """The translated stages of one plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.faults = plan, Faults()
        self._stages: dict[StageFunction, Stage] = {}
        self._on_devices: dict[tuple[Stage, int], tuple[Any, Array]] = {}

    def translated(self, function: StageFunction) -> Stage:
        if function not in self._stages:
            self._stages[function] = translate_stage(self.plan, function, self.faults)
        return self._stages[function]

    def bound(self, function: StageFunction, given: Array, workspaces: Array, backend: Backend) -> Runner:
        """The stage on these arrays. A model that is solved alone spends most of its time on launches."""
        stage = self.translated(function)
        if backend == "cpu":
            return partial(back_end(__package__, "cpu").run, stage, given, workspaces)
        if (key := (stage, workspaces.device.id)) not in self._on_devices:
            self._on_devices[key] = cuda_function(stage.cpp).load(), namespace("cuda").asarray(stage.tables)
        kernel, tables = self._on_devices[key]

        def run(launch: Launch, work_s: float) -> None:
            grid = -(-launch.n_points * launch.size // BLOCK)
            kernel((grid,), (BLOCK,), (tables, given, workspaces, struct(*launch)))

        return run
