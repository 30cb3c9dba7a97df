"""Batches, shards and time requests follow a GPU's measured speed."""

import json
import os

import pytest

from verisweep.engine.pacing import GpuBatchTime, measured_pace
from verisweep.engine.workers import batch_runner
from verisweep.snakemake.resources import solve_request


def batches(rated_slowdown, elapsed_of):
    """The real seconds and the estimated ones of twelve batches on a made-up GPU."""
    pace, found = GpuBatchTime(15, rated_slowdown), []
    for _ in range(12):
        found.append((elapsed_of(pace.most_s), pace.most_s))
        pace.learn(pace.most_s, elapsed_of(pace.most_s))
    return found


def test_a_data_centre_gpu_keeps_full_batches_whatever_they_take():
    assert {size for _, size in batches(1, lambda size: 100)} == {15}


@pytest.mark.parametrize("slowdown", [1, 4, 40, 50])
def test_a_slow_gpus_batches_last_as_long_as_a_fast_ones(slowdown):
    times = [elapsed for elapsed, _ in batches(50, lambda size: slowdown * size)]
    assert max(times) <= 30.001 and times[3:] == pytest.approx([15] * 9)


def test_batches_grow_until_they_fill_the_gpu():
    """Each point takes a minute, however few there are."""
    elapsed, size = batches(50, lambda size: max(60, 10 * size))[-1]
    assert size / elapsed > 0.1 / 1.5 and elapsed < 120


def test_later_jobs_are_cut_and_timed_by_the_latest_shards(project, toy):
    text = toy.study + "sweep: [grid: {x: %s}]"
    project.run(text % [0])
    (path,) = project.folder.root.glob("manifests/*.json")
    manifest = json.loads(path.read_text())
    assert manifest["provenance"]["estimated_s"] == 24 and measured_pace(project.folder) == 1

    # An old shard of a slower GPU, then short ones that say nothing, and one that took 20 times its estimate.
    for at, times in enumerate([(9000, 90), *[(30, 0.01)] * 7, (1860, 90)]):
        manifest["provenance"] |= dict(zip(("elapsed_s", "estimated_s"), times, strict=True))
        (made := project.folder.manifest(f"0000-cuda-a-{at:03d}")).write_text(json.dumps(manifest))
        os.utime(made, (at, at))
    pace = measured_pace(project.folder)
    assert pace == 20
    for made in project.folder.root.glob("manifests/0000-*"):
        made.unlink()

    project.generate(text % [*range(1, 301)], backend="cuda", shard_s=900, pace=pace)
    shard, *others = (header := project.plan.header).to_solve
    assert len(others) == 19 and solve_request(header, shard, 2, 1, pace)["runtime"] in (49, 50)


@pytest.mark.gpu
def test_results_do_not_depend_on_the_size_of_batches(project, monkeypatch):
    text = "kernel: ranlux\nfixed: {count: 1000}\nreplicates: 300"
    project.run(text, backend="cuda")
    whole, learned = project["mean"], []
    monkeypatch.setattr(batch_runner, "GpuBatchTime", lambda target_s, _: GpuBatchTime(target_s, 1e9))
    learn = batch_runner.BatchRunner._learn
    monkeypatch.setattr(batch_runner.BatchRunner, "_learn", lambda *given: learned.append(learn(*given)))
    assert project.run(text, backend="cuda", recompute=("all",)) == 300
    assert len(learned) > 1 and project["mean"].tobytes() == whole.tobytes()
