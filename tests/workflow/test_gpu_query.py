"""With spare cores, another process asks the driver for its GPUs. A stand-in for CuPy shows which one."""

import os
import subprocess
import sys

import pytest

CUPY = """
import os, sys
from types import SimpleNamespace
__version__ = "0"
def count():
    with open({log!r}, "a") as log:
        print(bool({{"snakemake", "verisweep.direct_run"}} & {{*sys.modules}}), file=log)
    if {dies} and "h5py" not in sys.modules:
        os._exit(1)
    return 0
cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count))
"""
STUDY = "kernel: ranlux\nfixed: {count: 9}"


def with_stand_in(project, monkeypatch, dies=False):
    """Returns a function that says whether the planning process has asked the driver."""
    log = project.root / "asked"
    project.put("site/cupy.py", CUPY.format(log=str(log), dies=dies))
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site"), prepend=os.pathsep)
    return lambda: "True" in log.read_text()


@pytest.mark.parametrize("dies", [False, True])
def test_snakemake_asks_by_itself_only_if_that_process_dies(project, monkeypatch, dies):
    has_asked = with_stand_in(project, monkeypatch, dies)
    ended = project.snakemake(STUDY, "--cores", "4", backend="auto")
    assert "Back end: cpu, because no CUDA device is visible" in ended.stdout
    assert project["verdict"] == ["reproduced"] and has_asked() == dies


def test_a_call_from_python_is_refused_with_that_process_s_reason(project, monkeypatch):
    has_asked = with_stand_in(project, monkeypatch)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "4")
    project.write(STUDY)
    code = "import verisweep; verisweep.run('study.yaml', backend='cuda')"
    ended = subprocess.run(
        [sys.executable, "-c", code], cwd=project.root, capture_output=True, text=True, check=False
    )
    assert "backend is cuda, but no CUDA device is visible" in ended.stderr and not has_asked()
