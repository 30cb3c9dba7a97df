"""Disks without locks, and homes that cannot be written."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest

from verikernels._runtime import user_files

NO_LOCKS = """
#include <errno.h>
#include <stdlib.h>
extern "C" int flock(int, int) { errno = atoi(getenv("FLOCK_ERRNO")); return -1; }
"""
RUN_AND_OPEN = """
import os, h5py, verisweep
verisweep.run("study.yaml", backend="cpu", report=False)
for os.environ["FLOCK_ERRNO"] in ("524", "37"):
    print(verisweep.open_results("results/study").square.values.tolist())
    try:
        h5py.File("results/study/results.h5")
    except OSError:
        print("refused")
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_run_and_its_results_on_a_disk_without_locks(project, toy):
    """Cray's DVS gives the code 524, and Lustre or NFS ENOLCK."""
    library = project.root.parent / "no_locks.so"
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=NO_LOCKS.encode(), check=True
    )
    project.write(toy.study + "sweep: [grid: {x: [2, 3]}]")
    environment = os.environ | {"LD_PRELOAD": str(library), "FLOCK_ERRNO": "524"}
    done = subprocess.run(
        [sys.executable, "-c", RUN_AND_OPEN],
        cwd=project.root,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-4:] == ["[4.0, 9.0]", "refused"] * 2, done.stderr
    assert "a disk without locks" in done.stdout + done.stderr


KERNEL = """from verikernels._runtime.jitting import jit
@jit()
def twice(x):
    return 2 * x
"""


@pytest.fixture
def without_home(tmp_path, monkeypatch):
    """Root can write anywhere, but not under a file."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path / f"verikernels-{os.getuid()}"


def test_a_read_only_install_compiles_once_and_uses_what_it_came_with(without_home, tmp_path, monkeypatch):
    (source := tmp_path / "installed" / "kernel.py").parent.mkdir()
    source.write_text(KERNEL)

    def is_cached(argument):
        exec(compile(KERNEL, source, "exec"), names := {"__name__": __name__})
        assert names["twice"](argument) == 2 * argument
        return bool(names["twice"].stats.cache_hits)

    assert not is_cached(1)
    make_file = tempfile.TemporaryFile

    def read_only(dir):
        if Path(dir).is_relative_to(source.parent):
            raise PermissionError
        return make_file(dir=dir)

    # This is how Numba finds out whether it can write to a folder.
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    assert [is_cached(1), is_cached(0.5), is_cached(0.5)] == [True, False, True]
    assert len([*without_home.rglob("*.nbc")]) == 1


def test_a_temporary_cache_that_others_can_write_to_is_not_used(without_home):
    without_home.mkdir()
    without_home.chmod(0o777)
    found = user_files.cache_folder()
    assert found != without_home and found.stat().st_mode & 0o777 == 0o700
    assert not user_files.is_users_file(found / "generated.py")


@pytest.mark.gpu
def test_cupy_compiles_without_a_home(without_home):
    code = "from verikernels import lap; print(lap.solve([[1, 2], [3, 1]], backend='cuda').objective)"
    environment = os.environ | {"HOME": str(without_home.with_name("file"))}
    environment.pop("CUPY_CACHE_DIR", None)
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "2\n"
    assert any((without_home / "cupy").iterdir())
