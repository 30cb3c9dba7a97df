"""A function that is given to `verisweep.run` itself, as a notebook or a script has it."""

import subprocess
import sys
import threading

import pytest

import verisweep
from verisweep.user_kernels.pointwise.pickled import read_function, write_function

CELL = """
import dataclasses, functools, numba, numpy as np, verisweep
DATA = np.array([1.0, 2.0])
@dataclasses.dataclass
class Shift:
    by: float = 1.0
    def of(self, y):
        return y + self.by if "a" in {"a", "b", "c"} else 0
@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1
double = numba.njit(lambda y: 2 * y)
def make(scale):
    @verisweep.checked_by(lambda value: value > 0)
    def simulate(x: float = 1.0, n=3):
        return Shift().of(scale * x * DATA.sum()) + factorial(n) + double.py_func(0)
    return simulate
simulate = make(10)
"""
EDITS = [
    ("1.0, 2.0", "1.0, 3.0"),
    ("by: float = 1.0", "by: float = 2.0"),
    ("else 1", "else 2"),
    ("2 * y", "3 * y"),
]
EDITS += [
    ("make(10)", "make(11)"),
    ("n=3", "n=4"),
    ("x: float", "x: int"),
    ("> 0", "> 1"),
    (".sum()", ".max()"),
]


def defined(source, file="<cell>"):
    namespace = {"__name__": "__main__"}
    exec(compile(source, file, "exec"), namespace)
    return namespace["simulate"]


def hash_of(source, folder, file="<cell>"):
    return read_function(write_function(defined(source, file), folder).read_bytes())[1]


def test_its_hash_changes_with_all_that_it_uses_and_with_nothing_else(tmp_path):
    original = hash_of(CELL, tmp_path)
    commented = "# A note.\nunused = 5\n" + CELL.replace(
        "n=3):", 'n=3):\n        """Words."""\n\n        # More.'
    )
    assert hash_of(commented, tmp_path, "<another cell>") == original
    assert len({original, *(hash_of(CELL.replace(*edit), tmp_path) for edit in EDITS)}) == 1 + len(EDITS)


def test_its_hash_is_the_same_in_another_process(tmp_path):
    ending = "from pathlib import Path\nfrom verisweep.user_kernels.pointwise.pickled import write_function\n"
    ending += "print(write_function(simulate, Path()).read_bytes()[:64].decode())"
    command = [sys.executable, "-c", f"import sys; sys.path += {sys.path}\n{CELL}{ending}"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == hash_of(CELL, tmp_path)


def test_a_notebooks_function_runs_and_its_points_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, xs):
        return verisweep.run({"kernel": defined(source), "sweep": [{"grid": {"x": xs}}]}, report=False)

    found = run(CELL, [1, 2])
    assert found.value.values.tolist() == [37, 67] and (found.verdict == "checked").all()
    assert str(tmp_path.parent) not in found.attrs["study"] and "/" not in found.attrs["study"]
    assert run("# A note.\n" + CELL, [1, 2]).attrs["plan"] == found.attrs["plan"]
    assert run(CELL.replace("make(10)", "make(20)"), [1, 2]).value.values.tolist() == [67, 127]
    with pytest.warns(verisweep.FailedPointsWarning, match="line 2, in simulate: ZeroDivisionError"):
        run("def simulate(x):\n return 1 / x", [0, 1])


def test_a_modules_function_is_taken_as_the_caller_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_model.py").write_text("SCALE = 2\ndef f(x=1.0): return SCALE * x")
    monkeypatch.setitem(sys.modules, "own_model", module := __import__("own_model"))
    module.SCALE = 5
    assert verisweep.run({"kernel": module.f}, report=False).value.item() == 5
    assert verisweep.run({"kernel": lambda x=2.0: module.f(x)}, report=False).value.item() == 10
    del sys.modules["own_model"]


def test_what_cannot_be_sent_is_refused(tmp_path):
    lock = threading.Lock()
    with pytest.raises(verisweep.InputError, match=r"cannot be sent to another process .*lock"):
        verisweep.run({"kernel": lambda x=1.0: lock.locked()}, results=tmp_path)
    assert not [*tmp_path.iterdir()]
