"""Runs a translated stage on the CPU's cores, as stage.cu does on a GPU."""

from typing import Any

from verikernels._compiler.numba_loader import compiled
from verikernels._runtime.jitting import jit
from verikernels._runtime.threads import spread
from verikernels._runtime.word_intrinsics import caller_of, lower_to, pointer_cast
from verikernels.lifecycle.own_model import primitives
from verikernels.lifecycle.own_model.launch import TURN_SHIFT, Launch
from verikernels.lifecycle.own_model.translation.machine import Stage

_act_at, _words_at = caller_of(primitives.SIGNATURE), pointer_cast(primitives.WORDS)


@jit(nogil=True)
def _run(low: int, high: int, act: int, tables: Any, given: Any, workspaces: Any, launch: Any) -> None:
    _, size, given_words, _, turn, age, now, later, spare, step, count = launch
    for point in range(low // size, (high - 1) // size + 1):
        c, own, w = (
            _words_at(tables.ctypes.data),
            _words_at(given[point * given_words :].ctypes.data),
            _words_at(workspaces[point].ctypes.data),
        )
        if w[0] >= turn << TURN_SHIFT:
            for at in range(max(low - point * size, 0), min(high - point * size, size)):
                fault = _act_at(act, (c, own, w, at, age, now, later, spare, step, count))
                if fault:
                    lower_to(w, 0, (turn << TURN_SHIFT) + fault)


def run(stage: Stage, given: Any, workspaces: Any, launch: Launch, work_s: float) -> None:
    act = compiled(stage.python, primitives.__name__, stage.routines).address
    spread(
        _run, launch.n_points * launch.size, act, stage.tables, given, workspaces, (*launch,), work_s=work_s
    )
