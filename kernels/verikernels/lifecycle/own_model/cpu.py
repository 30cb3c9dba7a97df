"""Runs translated stages on the CPU's cores, as stage.cu does on a GPU. No thread has a team here."""

from typing import Any

from verikernels._compiler.numba_loader import compiled
from verikernels._runtime.jitting import jit
from verikernels._runtime.threads import spread
from verikernels._runtime.word_intrinsics import caller_of, lower_to, pointer_cast
from verikernels.lifecycle.own_model import primitives
from verikernels.lifecycle.own_model.launch import Layout, Moment
from verikernels.lifecycle.own_model.schedule import FIRST_FAULT, TURN_SHIFT, Launch
from verikernels.lifecycle.own_model.stages import forward
from verikernels.lifecycle.own_model.translation.machine import Stage

_act_at, _words_at = caller_of(primitives.SIGNATURE), pointer_cast(primitives.WORDS)
_LIGHT = {forward.clear_mass, forward.be_born, forward.add_up}


@jit(nogil=True)
def _run(low: int, high: int, act: int, tables: Any, given: Any, workspaces: Any, numbers: Any) -> None:
    size, given_words, first_fault, age, now, later, spare, step, count = numbers
    for point in range(low // size, (high - 1) // size + 1):
        c, own, w = (
            _words_at(tables.ctypes.data),
            _words_at(given[point * given_words :].ctypes.data),
            _words_at(workspaces[point].ctypes.data),
        )
        if w[0] >= first_fault:
            for at in range(max(low - point * size, 0), min(high - point * size, size)):
                fault = _act_at(act, (c, own, w, at, age, now, later, spare, step, count))
                if fault:
                    lower_to(w, 0, first_fault + fault)


def run(
    stages: tuple[Stage, ...],
    launch: Launch,
    layout: Layout,
    given: Any,
    workspaces: Any,
    age_s: float,
    moment: Moment,
) -> None:
    """`age_s` is about the time of one age of one point on one core."""
    for turn, (stage, phase) in enumerate(zip(stages, launch.phases, strict=True), moment[0]):
        size = launch.n_units * phase.each
        act = compiled(stage.python, primitives.__name__, stage.routines).address
        first_fault = FIRST_FAULT + (turn << TURN_SHIFT)
        numbers = size, layout.given_words, first_fault, *moment[1:], layout.spare, phase.step, phase.count
        work_s = layout.n_points * (size * 1e-8 if phase.stage in _LIGHT else age_s / 4)
        spread(_run, layout.n_points * size, act, stage.tables, given, workspaces, numbers, work_s=work_s)
