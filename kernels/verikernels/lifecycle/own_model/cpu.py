"""Runs translated stages on the CPU's cores, as stage.cu does on a GPU. No thread has a team here."""

from typing import Any

from verikernels._compiler.numba_loader import compiled
from verikernels._runtime.jitting import jit
from verikernels._runtime.threads import spread
from verikernels._runtime.word_intrinsics import caller_of, lower_to, pointer_cast
from verikernels.lifecycle.own_model import primitives
from verikernels.lifecycle.own_model.launch import Batch, Moment
from verikernels.lifecycle.own_model.schedule import FIRST_FAULT, TURN_SHIFT, Launch
from verikernels.lifecycle.own_model.stages import forward
from verikernels.lifecycle.own_model.translation.machine import Stage

_act_at, _words_at = caller_of(primitives.SIGNATURE), pointer_cast(primitives.WORDS)
_LIGHT = {forward.clear_mass, forward.be_born, forward.add_up}


@jit(nogil=True)
def _run(low: int, high: int, act: int, tables: Any, arrays: Any, numbers: Any) -> None:
    (declared, given, workspaces), (size, first_fault, age, now, later, spare, step, count) = arrays, numbers
    c, shared = _words_at(tables.ctypes.data), _words_at(declared.ctypes.data)
    for point in range(low // size, (high - 1) // size + 1):
        own, w = _words_at(given[point].ctypes.data), _words_at(workspaces[point].ctypes.data)
        if w[0] >= first_fault:
            for at in range(max(low - point * size, 0), min(high - point * size, size)):
                fault = _act_at(act, (c, shared, own, w, at, age, now, later, spare, step, count))
                if fault:
                    lower_to(w, 0, first_fault + fault)


def run(stages: tuple[Stage, ...], launch: Launch, batch: Batch, age_s: float, moment: Moment) -> None:
    """`age_s` is about the time of one age of one point on one core."""
    for turn, (stage, phase) in enumerate(zip(stages, launch.phases, strict=True), moment[0]):
        size = launch.n_units * phase.each
        act = compiled(stage.python, primitives.__name__, stage.routines).address
        first_fault = FIRST_FAULT + (turn << TURN_SHIFT)
        numbers = size, first_fault, *moment[1:], batch.spare, phase.step, phase.count
        work_s = len(batch.given) * (size * 1e-8 if phase.stage in _LIGHT else age_s / 4)
        spread(_run, len(batch.given) * size, act, stage.tables, batch[:3], numbers, work_s=work_s)
