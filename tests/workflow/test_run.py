"""`verisweep.run`, and the evaluator behind it."""

import os
import shutil
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray

import verisweep
from verikernels import Status
from verisweep import api
from verisweep.engine import index
from verisweep.engine.planning import Options

KERNEL = """import os, numpy as np, verisweep
from pydantic import BaseModel
import helper
class Parameters(BaseModel):
    x: float = 1.0
    n: int = 2
    cap: float | None = None
OUTPUTS = {"y": "x times the rate", "ramp": verisweep.Output("Up", "int32", ("step",))}
BATCH_BY = "n"
def solve(p):
    assert (p.x != 13).all(), "unlucky"
    if (p.x == 66).any():
        os.abort()
    return {"y": p.x * helper.RATE, "ramp": np.tile(np.arange(p.n[0]), (len(p.x), 1))}
def check(p, out):
    return out.y == p.x * helper.RATE
"""


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    project.put("k.py", KERNEL)
    project.put("helper.py", "RATE = 2")
    monkeypatch.chdir(project.root)
    yield
    api._pool(os.getpid()).close()


def line(values, **rest):
    return {"kernel": "k.py", "sweep": [{"grid": {"x": values}}], **rest}


def n_shards(name="k", results="results"):
    return len([*Path(results, name).glob("shards/*.h5")])


@pytest.mark.parametrize(
    "text",
    [
        "kernel: k.py\nsweep: [grid: {x: [1, 2, 3], n: [1, 3]}]\ntargets: {y: 4}",
        "kernel: lap\nfixed: {family: uniform, n_rows: 6}\nreplicates: 5",
    ],
)
def test_it_gives_what_snakemake_gives_and_each_reuses_the_other(project, backend, text):
    assert project.snakemake(text, backend=backend).returncode == 0
    theirs = verisweep.open_results(project.folder.root)
    ours = verisweep.run(project.study, results="direct", backend=backend)
    xarray.testing.assert_identical(
        *(one.drop_vars("elapsed_s", errors="ignore").assign_attrs(plan="") for one in (ours, theirs))
    )
    assert Path("direct/study/report.html").exists()
    verisweep.run(project.study, results="out", backend=backend)
    done = project.snakemake(results=project.root / "direct", backend=backend)
    assert done.returncode == 0 and "study: 0 of" in done.stdout
    assert n_shards("study", "out") == n_shards("study", "direct") == 1


def test_arrays_and_frames_give_the_points_of_a_file(project, verisweep):
    project.run("kernel: k.py\nsweep: [zip: {x: [0.5, 2], cap: [null, 3]}, grid: {n: [1, 2]}]")
    frame = pd.DataFrame({"X": [0.5, 2], "cap": [np.nan, 3], "notes": ["a", "b"]}, index=[7, 3])
    given = {"kernel": Path("k.py"), "sweep": ({"table": frame}, {"grid": {"n": np.arange(1, 3)}})}
    found = api.run(
        given | {"targets": {"ramp": np.array([np.nan, 1])}}, name="study", results="out", report=False
    )
    assert found.y.values.tolist() == [[1, 1], [4, 4]] and n_shards("study", "out") == 1
    assert found.attrs["best_point"] == 1
    assert verisweep("verify", "out/study", "--inputs=.", "--budget=0.1")[0] == 0


def test_an_edit_reaches_the_warm_workers(project):
    workers = []
    for rate in (2, 3, 5):
        project.put("helper.py", f"RATE = {rate}")
        assert verisweep.run(line([1, 2]), report=False).y.values.tolist() == [rate, 2 * rate]
        workers.append({child.pid for child in psutil.Process().children()})
    assert workers[0] == workers[2]


def test_an_edit_to_a_module_on_the_import_path_does_too(project, tmp_path, monkeypatch):
    (project.root / "helper.py").write_text("def __getattr__(name):\n    import far\n    return far.RATE")
    monkeypatch.syspath_prepend(tmp_path)
    for rate in (2, 3):
        (tmp_path / "far.py").write_text(f"RATE = {rate}")
        assert verisweep.run(line([1]), report=False).y.item() == rate
        sys.modules.pop("far", None)


def test_a_changed_environment_reaches_the_workers(project, monkeypatch):
    project.put("helper.py", "import os\nRATE = int(os.environ['RATE'])")
    for rate in (2, 3):
        monkeypatch.setenv("RATE", str(rate))
        assert verisweep.run(line([1]), report=False).y.item() == rate


def test_failed_points_come_back_with_one_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = verisweep.run(line([1, 13, 66, 2]), report=False)
    (warning,) = caught
    assert warning.category is verisweep.FailedPointsWarning and warning.filename == __file__
    assert "unlucky" in str(warning.message) and "crashed" in str(warning.message)
    assert found.status.values.tolist() == ["ok", "error", "error", "ok"] and found.y[3] == 4


def test_an_earlier_dataset_keeps_its_values_and_no_old_report_stays():
    first = verisweep.run(line([1, 2]))
    second = verisweep.run(line([5]), report=False, recompute="all")
    assert (first.y.values.tolist(), second.y.item()) == ([2, 4], 10)
    assert not Path("results/k/report.html").exists()


def test_a_dict_never_replaces_the_results_of_a_file(project, capsys):
    verisweep.run(project.put("k.yaml", "kernel: k.py"), report=False)
    verisweep.run(line([3, 4]), report=False)
    assert verisweep.open_results("results/k").y.item() == 2 and "another study's" in capsys.readouterr().err


SELF = []
SELF.append(SELF)


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        (3, {}, "study is a int"),
        ("gone.yaml", {}, "there is no such file"),
        ({}, {}, "kernel is missing"),
        ({"kernel": "k.py", "fixed": {"xx": 1}}, {}, "did you mean 'x'"),
        ({"kernel": "k.py", 3: 1}, {}, "the key 3 must be text"),
        (line(np.array([1, np.nan])), {}, "finite"),
        (line(np.ones((2, 2))), {}, "must be a number"),
        (line(np.array([1j])), {}, "is a complex"),
        (line(np.ma.masked_equal([1, 2], 1)), {}, "masked"),
        (line({1, 2}), {}, "is a set"),
        (line(SELF), {}, "holds itself"),
        (line(range(10**12)), {}, "the limit is"),
        (line([]), {}, "is empty"),
        ({"kernel": "k.py", "sweep": [{"table": pd.DataFrame({"xx": [1]})}]}, {}, "'xx' is no parameter"),
        ({"kernel": "k.py", "sweep": [{"table": pd.DataFrame({"x": [1, None]})}]}, {}, "no value in row 1"),
        (line([1]), {"backend": "gpu"}, "must be 'auto'"),
        (line([1]), {"name": "../x"}, "without /"),
        (line([1]), {"results": "k.py"}, "is a file"),
        (line([1]), {"recompute": "al"}, "did you mean 'all'"),
        (line([1]), {"recompte": "all"}, "did you mean 'recompute'"),
        (line([1]), {"profile": "slrum"}, "did you mean 'slurm'"),
    ],
)
def test_bad_input_raises_one_exception_and_writes_nothing(study, options, message):
    with pytest.raises(verisweep.InputError, match=message):
        verisweep.run(study, **options)
    assert not Path("results").exists()


def test_a_profile_goes_through_snakemake(project):
    project.put("local/profile.yaml", "cores: 1")
    with pytest.warns(verisweep.FailedPointsWarning):
        found = verisweep.run(line(np.array([1, 13])), name="mine", profile="local", backend="cpu")
    assert found.y[0] == 2 and Path(".snakemake").exists() and not [*Path().glob(".*.yaml")]
    assert Path("results/mine/report.html").exists()


def test_the_evaluator_gives_columns_from_the_store_where_it_can(project):
    study = project.load("kernel: k.py")
    with project.evaluator() as evaluator:
        evaluator.evaluate(study, {"x": np.array([1.0, 2]), "n": np.array([1, 3])}, Options("cpu"))
        found = evaluator.evaluate(
            study, {"x": np.array([13.0, 2, 5]), "n": np.array([1, 3, 1])}, Options("cpu")
        )
    assert found.status.tolist() == [Status.ERROR, Status.OK, Status.OK] and "unlucky" in found.messages[0]
    assert found.outputs["y"][1:].tolist() == [4, 10] and found.outputs["ramp"][1].tolist() == [0, 1, 2]
    assert found.lengths["ramp"].tolist() == [0, 3, 1]
    assert project.run("kernel: k.py\nfixed: {n: 1}\nsweep: [grid: {x: [1, 5]}]") == 0


def test_a_round_does_no_more_work_in_a_larger_store(monkeypatch):
    """Work is counted as the files and folders that this process opens or lists."""
    counts = []

    def counting(owner, name):
        real = getattr(owner, name)

        def call(*arguments, **options):
            result = real(*arguments, **options)
            counts[-1] += len([*real(*arguments, **options)]) if name == "glob" else 1
            return result

        monkeypatch.setattr(owner, name, call)

    for owner, name in ((Path, "glob"), (Path, "open"), (h5py.File, "__init__")):
        counting(owner, name)
    for k in range(12):
        counts.append(0)
        verisweep.run(line([k + 0.5]), report=False)
    assert counts[-1] == counts[3] > 0


@pytest.mark.parametrize("seed", range(3))
def test_the_index_finds_what_a_plain_search_finds(project, monkeypatch, seed):
    """With keys of 3 bits, so that different identities share them."""
    rng, keys = np.random.default_rng(seed), index.sort_keys
    monkeypatch.setattr(index, "sort_keys", lambda ids: keys(ids) % np.uint64(8))
    study, seen = project.load("kernel: toy\nverify_budget_s: 0"), set()
    with project.evaluator() as evaluator:
        for _ in range(10):
            x, solved = rng.integers(0, 40, rng.integers(1, 12)), []
            evaluator.on_solved = solved.append
            assert evaluator.evaluate(study, {"x": x}, Options("cpu")).outputs["square"].tolist() == [*x * x]
            assert sum(solved) == len({*x} - seen)
            seen |= {*x}


def test_the_index_follows_what_another_process_does(project):
    verisweep.run(line([1]), name="study", results="out", report=False)
    project.run("kernel: k.py\nsweep: [grid: {x: [2]}]")
    verisweep.run(line([1, 2]), name="study", results="out", report=False)
    assert n_shards("study", "out") == 2
    shutil.rmtree("out")
    assert verisweep.run(line([1, 2]), name="study", results="out", report=False).y.values.tolist() == [2, 4]
