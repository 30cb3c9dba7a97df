"""The shipped profile on a real SLURM. Run these through tests/cluster.sh."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

import verisweep
from verisweep.store.journal import n_journaled

PROFILE = Path(__file__).parents[2] / "workflow" / "profiles" / "slurm"
QUICK = ["--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1"]
FIELDS = (
    "JobID",
    "State",
    "Comment",
    "Account",
    "Partition",
    "tres-per-job",
    "tres-per-node",
    "MinMemory",
    "TimeLimit",
)

pytestmark = pytest.mark.skipif(not os.environ.get("IN_CLUSTER_NAMESPACE"), reason="needs tests/cluster.sh")


def heed_interrupts():
    """A shell starts a command in the background with them ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def submitted(project, text, **config):
    """The documented command. Its output is in `run.log`."""
    command = project.command(text, "--profile", PROFILE, *QUICK, **config)
    command = [word for word in command if word != "backend=None"]
    del command[command.index("--cores") : command.index("--cores") + 2]
    with (
        (project.root / "run.log").open("w") as log,
        subprocess.Popen(
            command, cwd=project.root, stdout=log, stderr=log, preexec_fn=heed_interrupts
        ) as run,
    ):
        try:
            yield run
        finally:
            run.send_signal(signal.SIGINT)
            print((project.root / "run.log").read_text())


def jobs(project, rule, state=None):
    """The project's jobs of a rule, oldest first."""
    columns = ",".join(f"{field}:300|" for field in (*FIELDS, "WorkDir"))
    listed = subprocess.check_output(
        ["squeue", "--noheader", "--states=all", "--sort=i", f"--Format={columns}"], text=True
    )
    rows = [
        dict(zip((*FIELDS, "WorkDir"), map(str.strip, line.split("|")), strict=False))
        for line in listed.splitlines()
    ]
    mine = [row for row in rows if row["WorkDir"] == str(project.root) and f"rule_{rule}" in row["Comment"]]
    return [row for row in mine if state in (None, row["State"])]


def update(job, *changes):
    subprocess.run(["scontrol", "update", f"JobId={job['JobID']}", *changes], check=True)


def minutes(job):
    return sum(int(part) * 60**power for power, part in enumerate(job["TimeLimit"].split(":")[-2::-1]))


def test_results_equal_a_local_run_though_the_study_is_edited_while_jobs_wait(project, until):
    text = "kernel: lifecycle\nfixed: {n_assets: 50, n_ages: 4}\nsweep: [grid: {w: [1, 2, 3, 4]}]\n"
    text += "keep: [policy]"
    with submitted(project, text, shard_s=1e-3, slurm_partition="closed", slurm_account="physics") as run:
        until(lambda: len(jobs(project, "solve", "PENDING")) == 2)
        project.write("kernel: [not even a study")

        def open_the_queue():
            for job in (*jobs(project, "solve", "PENDING"), *jobs(project, "verify", "PENDING")):
                if job["Partition"] == "closed":
                    update(job, "Partition=cores")
            return run.poll() is not None

        until(open_the_queue, 600, poll_s=1)
    assert run.returncode == 0 and project.answers() == project.undisturbed(text)
    for rule in ("solve", "verify"):
        requests = [(job["State"], job["Account"], job["tres-per-job"]) for job in jobs(project, rule)]
        assert requests == [("COMPLETED", "physics", "N/A")] * 2


def test_a_job_that_is_cancelled_or_runs_out_is_resubmitted_with_more_and_keeps_its_points(
    project, toy, until, monkeypatch
):
    """The first attempt is cancelled, and the second runs out of time."""
    toy.hold.touch()
    sweep = f"sweep: [zip: {{x: {[*range(8)]}, fault: {['none'] * 6 + ['wait', 'none']}}}]"
    with submitted(project, f"{toy.study}fixed: {{sleep_s: 0.6}}\n{sweep}") as run:
        (shard,) = until(lambda: [path.name for path in project.folder.journals.glob("*")])
        kept = until(lambda: n_journaled(project.folder, shard))
        until(lambda: 6 in toy.solved())
        subprocess.run(["scancel", jobs(project, "solve")[0]["JobID"]], check=True)
        until(lambda: toy.solved().count(6) == 2)
        update(jobs(project, "solve")[1], "EndTime=now+1")
        until(lambda: jobs(project, "solve")[2:])
        toy.hold.unlink()
        assert run.wait(600) == 0
    attempts = jobs(project, "solve")
    assert [job["State"] for job in attempts] == ["CANCELLED", "TIMEOUT", "COMPLETED"]
    assert minutes(attempts[2]) == 9 * minutes(attempts[0])
    assert [toy.solved().count(x) for x in range(kept)] == [1] * kept
    assert project.answers() == project.undisturbed()


def test_a_job_that_runs_out_of_memory_is_resubmitted_with_more(project, toy, monkeypatch):
    monkeypatch.setenv("TOY_HOG", str(1500 * 2**20))
    with submitted(project, toy.study + "sweep: [grid: {fault: [none, hog]}]") as run:
        assert run.wait(600) == 0
    first, second = jobs(project, "solve")
    assert (first["MinMemory"], second["MinMemory"], second["State"]) == ("1300M", "2600M", "COMPLETED")
    monkeypatch.delenv("TOY_HOG")
    assert project.answers() == project.undisturbed()


def test_from_python_with_stored_points_that_a_job_probes(project, toy, monkeypatch):
    monkeypatch.chdir(project.root)
    options = {"name": "a: #1", "results": "out #2", "backend": "cpu", "report": False}
    study = yaml.safe_load(toy.study) | {"sweep": [{"grid": {"x": [1, 2]}}]}
    verisweep.run(study, **options)
    quick = {flag[2:].split("=")[0]: 1 for flag in QUICK}
    shutil.copytree(PROFILE, "quick")
    project.put("quick/profile.yaml", (PROFILE / "profile.yaml").read_text() + yaml.safe_dump(quick))
    found = verisweep.run(study | {"sweep": [{"grid": {"x": [1, 2, 3]}}]}, profile="quick", **options)
    assert found.square.values.tolist() == [1, 4, 9]
    for rule in ("probe", "solve", "verify"):
        assert [job["State"] for job in jobs(project, rule)] == ["COMPLETED"]


def test_a_functions_points_are_timed_and_then_spread_over_jobs(project, toy):
    source = """import os, time
def f(x: int):
    with open(os.environ["TOY_LOG"], "a") as log:
        log.write(f"{x}\\n")
    time.sleep(1.2)
    return 2 * x
"""
    project.put("model.py", source)
    text = f"kernel: model.py:f\nsweep: [grid: {{x: {[*range(12)]}}}]"
    with submitted(project, text, shard_s=8) as run:
        assert run.wait(600) == 0
    assert project["value"].tolist() == [*range(0, 24, 2)] and sorted(toy.solved()) == [*range(12)]
    assert len(jobs(project, "probe")) == 1 and len(jobs(project, "solve")) >= 2


def test_a_slow_round_of_a_search_is_spread_over_jobs(project, toy):
    source = """import os, time
def f(x=0.0):
    with open(os.environ["TOY_LOG"], "a") as log:
        log.write(f"{x}\\n")
    time.sleep(1.2 if x == int(x) else 0)
    return 1 / x - 0.3
"""
    project.put("model.py", source)
    text = "kernel: model.py:f\nsolve_for: {over: {x: [0, 15]}, equations: value == 0, screen: 16}"
    with submitted(project, text, shard_s=15) as run:
        assert run.wait(600) == 0
    assert project["x"][0] == pytest.approx(1 / 0.3) and project["tried/status"][0] == "error"
    # The pilot's errors are not kept, so that one may run twice.
    assert sorted({*toy.solved()} - {0}) == sorted(x for x in toy.solved() if x)
    assert len(jobs(project, "search")) >= 2 and len(jobs(project, "solve")) >= 2


@pytest.mark.parametrize(
    ("config", "field"),
    [({}, "tres-per-job"), ({"slurm_gres": "gpu:1"}, "tres-per-node")],
    ids=["gpus", "gres"],
)
def test_a_solve_job_asks_for_a_gpu(project, until, config, field):
    with submitted(project, "kernel: lifecycle", backend=None, slurm_gpu_partition="closed", **config):
        (job,) = until(lambda: jobs(project, "solve", "PENDING"))
    assert {name for name in FIELDS if "gpu:1" in job[name]} == {field}
    assert job["Partition"] == "closed" and minutes(job) == 5 and job["MinMemory"] == "4100M"
    until(lambda: jobs(project, "solve", "CANCELLED"))


def test_an_interrupt_during_a_status_check_cancels_the_jobs(project, until, tmp_path, monkeypatch):
    slow, asked, armed = tmp_path / "bin" / "squeue", tmp_path / "asked", tmp_path / "armed"
    slow.parent.mkdir()
    slow.write_text(
        f'#!/bin/sh\n[ -e "{armed}" ] && touch "{asked}" && sleep 3\nexec {shutil.which("squeue")} "$@"\n'
    )
    slow.chmod(0o755)
    monkeypatch.setenv("PATH", f"{slow.parent}:{os.environ['PATH']}")
    with submitted(project, "kernel: lifecycle", backend=None, slurm_gpu_partition="closed"):
        until(lambda: jobs(project, "solve", "PENDING"))
        armed.touch()
        until(asked.exists)
        armed.unlink()
    until(lambda: jobs(project, "solve", "CANCELLED"), timeout_s=20)
