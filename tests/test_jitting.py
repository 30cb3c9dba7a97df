"""Our changes to Numba's compiler, and its cache in the states that jobs compiling at once can leave."""

import gc
import runpy
import shutil
import sys
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core.types import BaseFunction
from numba.core.typing.templates import _OverloadFunctionTemplate

import verikernels
from verikernels._runtime.numba_internals import caching
from verikernels._runtime.user_code import run_source

SOURCE = """
from verikernels._runtime.jitting import jit

@jit()
def total(values):
    return values[0] + values[1] + {extra}
"""
FLOATS, INTEGERS = np.array([1.5, 2.0]), np.array([3, 4])


@pytest.fixture
def new_job(tmp_path, monkeypatch):
    """The function as a process that has just started sees it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setitem(sys.modules, "summing", ModuleType("summing"))
    (tmp_path / "summing.py").write_text(SOURCE.format(extra=0))
    return lambda: runpy.run_path(str(tmp_path / "summing.py"), run_name="summing")["total"]


def test_code_is_compiled_once(new_job):
    assert new_job()(FLOATS) == 3.5
    total = new_job()
    assert total(FLOATS) == 3.5 and total.stats.cache_hits and not total.stats.cache_misses


def test_code_for_other_types_is_never_run_and_the_cache_heals(new_job, tmp_path):
    total = new_job()
    assert (total(FLOATS), total(INTEGERS)) == (3.5, 7)
    for_floats, for_integers = sorted(tmp_path.rglob("*.nbc"), key=lambda path: path.stat().st_mtime_ns)
    shutil.copy(for_integers, for_floats)
    assert new_job()(FLOATS) == 3.5
    total = new_job()
    assert (total(FLOATS), total(INTEGERS)) == (3.5, 7) and not total.stats.cache_misses


def test_an_earlier_version_is_never_run(new_job, tmp_path):
    assert new_job()(FLOATS) == 3.5
    (earlier,) = tmp_path.rglob("*.nbc")
    (tmp_path / "summing.py").write_text(SOURCE.format(extra=100))
    assert new_job()(FLOATS) == 103.5
    (later,) = set(tmp_path.rglob("*.nbc")) - {earlier}
    shutil.copy(earlier, later)
    assert new_job()(FLOATS) == 103.5


def test_an_edit_to_an_imported_module_is_noticed(new_job, tmp_path, monkeypatch):
    monkeypatch.setattr(verikernels, "__path__", [*verikernels.__path__, str(tmp_path)])
    monkeypatch.setattr(caching, "_PACKAGE", tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for extra in (10, 200):
        (tmp_path / "constants.py").write_text(f"EXTRA = {extra}")
        (tmp_path / "summing.py").write_text(
            "from verikernels.constants import EXTRA" + SOURCE.format(extra="EXTRA")
        )
        assert new_job()(FLOATS) == 3.5 + extra
        del sys.modules["verikernels.constants"]


LINKED_SOURCE = """
import numpy as np
from verikernels._runtime.jitting import LINKED, jit

@jit(**LINKED)
def doubled(values):
    if values[0] < 0:
        raise ValueError("negative")
    return np.ones(2) * 2 * values

@jit(**LINKED)
def first(values):
    return doubled(values)[0]

@jit()
def total(values, extra):
    return first(values) + extra
"""


def test_a_linked_function_has_no_machine_code_and_is_linked_from_the_cache(new_job, tmp_path):
    (tmp_path / "summing.py").write_text(LINKED_SOURCE)
    for extra, is_cached in ((1, False), (0.5, True)):
        total = new_job()
        first = total.py_func.__globals__["first"]
        assert total(FLOATS, extra) == 3 + extra and bool(first.stats.cache_hits) == is_cached
        with pytest.raises(ValueError, match="negative"):
            total(-FLOATS, extra)
        assert is_cached or "define" not in first.inspect_llvm(first.signatures[0])
    assert new_job()(FLOATS, 1) == 4 and gc.isenabled()


INDEXING_SOURCE = """
from verikernels._runtime.jitting import jit

@jit({options})
def total(values, index, value):
    old = values[index]
    values[index] = value
    return old
"""


@pytest.mark.parametrize("options", ["", "_nrt=False", "boundscheck=True"])
@pytest.mark.parametrize(
    ("order", "dtype", "index"),
    [
        ("C", np.float64, (1, 2, 3)),
        ("C", np.int8, (-1, np.int32(-3), np.uint8(200))),
        ("C", np.bool_, (0, 1, -2)),
        ("F", np.float32, (1, -2, 3)),
    ],
)
def test_an_element_is_indexed_as_in_numpy(new_job, tmp_path, options, order, dtype, index):
    (tmp_path / "summing.py").write_text(INDEXING_SOURCE.format(options=options))
    values = np.random.default_rng(0).integers(2, 100, (2, 3, 201)).astype(dtype, order)
    expected = values.copy()
    assert new_job()(values, index, 0) == expected[index]
    expected[index] = 0
    assert np.array_equal(values, expected)


def test_bounds_are_checked_on_request(new_job, tmp_path):
    (tmp_path / "summing.py").write_text(INDEXING_SOURCE.format(options="boundscheck=True"))
    with pytest.raises(IndexError):
        new_job()(np.zeros(2), 2, 0)


def test_other_peoples_functions_compile_as_usual_even_after_an_error(new_job, tmp_path):
    methods = BaseFunction.get_call_type, _OverloadFunctionTemplate._get_jit_decorator
    (tmp_path / "summing.py").write_text(SOURCE.format(extra="max(values[0], 2) + len(values.cumsum())"))
    assert new_job()(FLOATS) == 7.5
    with pytest.raises(numba.TypingError):
        new_job()(1.0)
    assert methods == (BaseFunction.get_call_type, _OverloadFunctionTemplate._get_jit_decorator)
    assert numba.njit(lambda x: max(x[0], 2) + len(x.cumsum()))(FLOATS) == 4 and gc.isenabled()


def test_a_callback_is_compiled_once(new_job, tmp_path):
    source = SOURCE.replace("import jit", "import callback\nfrom numba import float64")
    source = source.replace("@jit()", "@callback(float64(float64))").replace(
        "values[0] + values[1]", "values"
    )
    (tmp_path / "summing.py").write_text(source.format(extra=1))
    first, second = new_job(), new_job()
    assert (first.cache_hits, second.cache_hits, second.ctypes(2.0)) == (0, 1, 3)


def test_a_users_function_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    source = "import numba\n@numba.njit(cache=True)\ndef twice(x): return 2 * x"
    (tmp_path / "mine.py").write_text(source)
    module, _ = run_source(str(tmp_path / "mine.py"), source)
    assert module.twice(2) == 4 and not [*tmp_path.rglob("*.nb?")]


def test_no_kernel_uses_numbas_own_cache():
    sources = Path(verikernels.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["jitting.py"]
