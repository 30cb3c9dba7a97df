"""The cache of compiled code, in the states that jobs compiling at once can leave it in."""

import runpy
import shutil
import sys
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest

import verikernels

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
    for_floats, for_integers = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(for_integers, for_floats)
    assert new_job()(FLOATS) == 3.5
    total = new_job()
    assert (total(FLOATS), total(INTEGERS)) == (3.5, 7) and not total.stats.cache_misses


def test_an_earlier_version_is_never_run(new_job, tmp_path):
    assert new_job()(FLOATS) == 3.5
    (code,) = tmp_path.rglob("*.nbc")
    earlier = code.read_bytes()
    (tmp_path / "summing.py").write_text(SOURCE.format(extra=100))
    assert new_job()(FLOATS) == 103.5
    code.write_bytes(earlier)
    assert new_job()(FLOATS) == 103.5


def test_no_kernel_uses_numbas_own_cache():
    sources = Path(verikernels.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["jitting.py"]
