"""Generated code gives the interpreter's values also when it is written straight as LLVM code."""

import importlib
from functools import partial
from types import SimpleNamespace

import pytest
from test_random_programs import compare

from verikernels._compiler import primitives as core
from verikernels._compiler.point_functions import primitives
from verikernels._runtime.jitting import callback
from verikernels._runtime.numba_internals.direct_lowering import definitions, lowered


def called(function, layout, c, given, point, m, out):
    return function(layout, c, given, point, m, out)


def compiled_directly(kept, source, module, routines):
    modules = core, importlib.import_module(module)
    names = {name: getattr(one, name) for one in modules for name in one.__all__}
    body = lowered(called, lambda: (definitions(routines + source, names)["act"],), primitives.SIGNATURE)

    def act(layout, c, given, point, m, out):
        return body((layout, c, given, point, m, out))

    kept.append(callback(primitives.SIGNATURE, is_lowered=True, error_model="numpy")(act))
    return SimpleNamespace(address=kept[-1].address)


@pytest.mark.slow
def test_random_programs(translator, monkeypatch):
    monkeypatch.setattr("verikernels._runtime.jitting.add_cache", lambda *_: None)
    monkeypatch.setattr(
        "verikernels._compiler.point_functions.cpu.compiled", partial(compiled_directly, kept := [])
    )
    assert sum(filter(None, (compare(translator, seed) for seed in range(60)))) >= 180 and kept
