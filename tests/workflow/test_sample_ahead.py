"""The sample that idle cores compute while a GPU solves. It may save time, and must change no verdict."""

import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from verikernels.devs.kernel import Devs
from verisweep.engine.workers.processes import ForkedProcess, is_running
from verisweep.engine.workers.worker import Worker
from verisweep.store.plans import read_task
from verisweep.store.references import ReferenceFile, read_references

SMALL_LIFE = "n_assets: 60, n_ages: 4, n_income: 2"
STUDIES = {
    "continuous": (
        f"kernel: lifecycle\nfixed: {{{SMALL_LIFE}}}\nkeep: [moments, value]\n"
        "sweep: [grid: {beta: [0.9, 0.95, 0.97]}]",
        "share_constrained",
    ),
    "on the grid": (
        f"kernel: lifecycle\nfixed: {{{SMALL_LIFE}, choice: grid}}\n"
        "sweep: [grid: {beta: [0.9, 0.95, 0.97]}]",
        "welfare",
    ),
    "lap": ("kernel: lap\nfixed: {family: uniform, n_rows: 6}\nreplicates: 3", "objective"),
    "ranlux": ("kernel: ranlux\nfixed: {streams: 2, count: 500}\nreplicates: 3", "checksum"),
    "knapsack": (
        "kernel: knapsack\nfixed: {family: uncorrelated, n_items: 9}\nkeep: profit_curve\n"
        "sweep: [grid: {instance_seed: [1, 2, 3]}]",
        "profit_curve",
    ),
    "devs": ("kernel: devs\nfixed: {model: queue, arrivals: 9}\nkeep: trace\nreplicates: 3", "digest"),
}
LAP = STUDIES["lap"][0]


def planned_task(project):
    (shard,) = project.plan.header.to_solve
    return read_task(project.plan_file, shard)


def stored_references(project):
    task = planned_task(project)
    ids = task.places["point_id"]
    return [read_references(project.folder, task.shard, route, ids) for route in ("alone", "batched")]


def compute_ahead_before_solving(project, monkeypatch, afterwards=lambda: None):
    def solve(solve=project.solve):
        n_points = project.plan.header.n_points
        expected = n_points, n_points if project.plan.header.origin.name == "devs" else 0
        with closing(ForkedProcess(Worker)) as worker:
            worker.call("begin_sample", project.folder, planned_task(project).shard, 2)
            deadline = time.monotonic() + 120
            while tuple(map(len, stored_references(project))) != expected:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        afterwards()
        solve()

    monkeypatch.setattr(project, "solve", solve)


def forbid(monkeypatch, kind, *methods):
    for method in methods:
        monkeypatch.setattr(kind, method, lambda *_: pytest.fail("it was computed again"))


@pytest.mark.parametrize("name", STUDIES)
def test_the_audit_only_compares(project, monkeypatch, name):
    text = STUDIES[name][0]
    kind = type(project.load(text).kernel)
    compute_ahead_before_solving(project, monkeypatch, lambda: forbid(monkeypatch, kind, "recompute"))
    project.run(text)
    assert project["recomputed"].tolist() == [2, 2, 2] and {*project["verdict"]} <= {"proved", "reproduced"}
    assert not project.folder.staging.exists()


@pytest.mark.parametrize("name", STUDIES)
def test_a_damaged_answer_still_fails(project, monkeypatch, name):
    text, output = STUDIES[name]
    compute_ahead_before_solving(project, monkeypatch)
    first, *others = project.run_damaged(text, {output: 7})
    assert first == "failed" and {*others} <= {"proved", "reproduced"}


def test_the_second_route_is_computed_ahead_too(project, monkeypatch):
    def afterwards():
        monkeypatch.setattr(Devs, "recompute_s", lambda _, points, *__: np.full(len(points["seed"]), np.inf))
        monkeypatch.setattr(Devs, "replay", lambda *_: None)
        monkeypatch.setattr(Devs, "batch_references", counted)

    def counted(kernel, points, wanted, original=Devs.batch_references):
        again.extend(points["replicate"].tolist())
        return original(kernel, points, wanted)

    again = []
    compute_ahead_before_solving(project, monkeypatch, afterwards)
    text = "kernel: devs\nfixed: {model: queue, arrivals: 9}\nreplicates: 40"
    assert project.run_damaged(text, {"on_gpu": np.ones(40), "digest": 7}) == ["failed"] + ["reproduced"] * 39
    assert again == [0]


@pytest.mark.parametrize("damage", ["cut", "noise", "wrong"])
def test_damaged_references_change_nothing(project, monkeypatch, damage):
    def spoil():
        task, files = planned_task(project), [*project.folder.staging.glob("*/*.npy")]
        assert len(stored_references(project)[0]) == 3
        for path in files:
            path.write_bytes(path.read_bytes()[:-9] if damage == "cut" else b"\x93NUMPY?" * 99)
        if damage == "wrong":
            with ReferenceFile(project.folder, task.shard, "alone", 0) as file:
                file.add(task.places["point_id"], [{"is_feasible": False}, {}, {"assignment": np.arange(2)}])

    compute_ahead_before_solving(project, monkeypatch, spoil)
    project.run(LAP)
    assert project["recomputed"].tolist() == [2, 2, 2] and project["verdict"] == ["proved"] * 3


def test_the_work_runs_beside_a_gpu_and_ends_with_its_shard(project, until):
    project.generate("kernel: ranlux\nfixed: {count: 1e6}\nreplicates: 9999\nverify_budget_s: 1e4")
    task = planned_task(project)
    on_gpu = replace(task, header=replace(task.header, backend="cuda"))
    before = {*psutil.Process().children(recursive=True)}
    with project.evaluator(3, ForkedProcess) as evaluator:
        with evaluator.pool.computing_sample(project.folder, task):
            assert {*psutil.Process().children(recursive=True)} <= before
        with evaluator.pool.computing_sample(project.folder, on_gpu):
            until(lambda: stored_references(project)[0])
            started = {*psutil.Process().children(recursive=True)} - before
        assert len(started) > 3
        until(lambda: not any(is_running(process.pid) for process in started), timeout_s=5)


@pytest.mark.parametrize(("estimate_s", "is_awaited"), [(3.0, True), (0.1, False), (99.0, False)])
def test_a_long_point_of_the_sample_is_not_begun_again(project, monkeypatch, estimate_s, is_awaited):
    def reference(kernel, point, wanted, original=Devs.reference):
        while not project.folder.manifest(task.shard).exists() or not is_awaited:
            time.sleep(0.01)
        time.sleep(0.3)
        return original(kernel, point, wanted)

    monkeypatch.setattr(Devs, "reference", reference)
    monkeypatch.setattr(Devs, "recompute_s", lambda _, points, *__: np.full(len(points["seed"]), estimate_s))
    project.generate("kernel: devs\nfixed: {model: queue, arrivals: 9}\nreplicates: 2")
    task = planned_task(project)
    with closing(ForkedProcess(Worker)) as worker:
        worker.call("begin_sample", project.folder, task.shard, 4)
        project.solve()
        worker.call("end_sample")
    assert len(stored_references(project)[0]) == (2 if is_awaited else 0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", STUDIES)
def test_a_study_on_a_gpu_with_idle_cores(project, name):
    assert project.snakemake(STUDIES[name][0], "--cores", "8", backend="cuda").returncode == 0
    assert project["recomputed"].tolist() == [2, 2, 2] and {*project["verdict"]} <= {"proved", "reproduced"}
