"""What follows each ending of a cluster's job. test_slurm.py meets the common ones on a real SLURM."""

import math
import random
from dataclasses import replace

import pytest

from verisweep.engine.memory_retries import HAS_MORE_MEMORY, can_have_more_memory
from verisweep.snakemake.resources import solve_request
from verisweep.snakemake.slurm.attempts import Attempts, Request
from verisweep.snakemake.slurm.commands import Limits, Listed, minutes_of
from verisweep.snakemake.slurm.endings import (
    FORGOTTEN,
    Ending,
    ending_of,
    ending_of_refusal,
    error_in_log,
    remedy_for,
)

FIRST = Request(10, 1000)


@pytest.mark.parametrize(
    ("job", "log", "ending"),
    [
        (Listed("RUNNING"), "MemoryError", None),
        (Listed("SUSPENDED"), "", None),
        (Listed("COMPLETING"), "", None),
        (Listed("OUT_OF_MEMORY"), "", Ending.MEMORY),
        (Listed("FAILED"), "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", Ending.MEMORY),
        (Listed("FAILED"), "solve: 2 point(s) ran out of memory; the next attempt has more", Ending.MEMORY),
        (Listed("FAILED"), "*** JOB 7 ON n1 CANCELLED AT 12:00 DUE TO PREEMPTION ***", Ending.PREEMPTED),
        (Listed("CANCELLED"), "*** JOB 7 ON n1 CANCELLED AT 12:00 ***", Ending.FAILED),
        (
            Listed("FAILED"),
            "solve: the f kernel changed after the study was planned; run again",
            Ending.OUTDATED,
        ),
        (Listed("NODE_FAIL"), "", Ending.FAILED),
        (FORGOTTEN, "*** JOB 7 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT ***", Ending.TIME),
        (Listed("PENDING", "launch failed requeued held"), "", Ending.FAILED),
        *(
            (Listed("PENDING", reason), "", Ending.REFUSED)
            for reason in ("QOSMaxWallDurationPerJobLimit", "AssocMaxMemPerNode", "QOSMinGRES", "InvalidQOS")
        ),
        *(
            (Listed("PENDING", reason), "", None)
            for reason in (
                "QOSMaxGRESPerUser",
                "AssocMaxJobsLimit",
                "AssocGrpGRES",
                "ReqNodeNotAvail, Reserved",
            )
        ),
    ],
)
def test_endings(tmp_path, job, log, ending):
    (tmp_path / "log").write_text(log)
    assert ending_of(job, tmp_path / "log") is ending


def test_what_slurm_and_logs_say(tmp_path):
    assert ending_of_refusal("QOSMaxSubmitJobPerUserLimit Batch job submission failed") is Ending.NO_ROOM
    assert ending_of_refusal("Invalid account or account/partition combination specified") is Ending.REFUSED
    assert [*map(minutes_of, ("00:12:00", "2-01:30:59", "UNLIMITED"))] == [12, 2970, math.inf]
    (tmp_path / "log").write_text("rule solve:\nslurm_script: 4: /env/bin/python: not found\n")
    assert error_in_log(tmp_path / "log").endswith("/env/bin/python: not found")


@pytest.mark.parametrize(
    ("ending", "second"),
    [
        (Ending.TIME, Request(30, 1000)),
        (Ending.MEMORY, Request(10, 2000)),
        (Ending.FAILED, FIRST),
        (Ending.NO_ROOM, FIRST),
    ],
)
def test_a_retry_asks_for_more_only_of_what_ran_out(ending, second):
    attempts = Attempts(FIRST, Limits(), retries=1)
    assert all(attempts.try_again(Ending.PREEMPTED) for _ in range(9)) and attempts.request == FIRST
    assert attempts.try_again(ending) and attempts.request == second
    assert not attempts.try_again(ending)


def test_an_edited_kernel_is_not_retried(project, tmp_path):
    project.put("model.py", "def f(x: int): return x")
    project.generate("kernel: model.py:f\nsweep: [grid: {x: [1]}]")
    project.put("model.py", "def f(x: int): return -x")
    with pytest.raises(Exception, match="changed") as raised:
        project.solve()
    (tmp_path / "log").write_text(f"solve: {raised.value}\n")
    ending = ending_of(Listed("FAILED"), tmp_path / "log")
    assert not Attempts(FIRST, Limits(), retries=3).try_again(ending)


def test_advice_fits_the_cause():
    for rule in ("probe", "solve"):
        advice = remedy_for(Ending.TIME, "", rule, is_pointwise=True)
        assert "timeout_s" in advice and "shard_s" not in advice
    assert "shard_s" in remedy_for(Ending.TIME, "", "solve", is_pointwise=False)
    for words in ("Invalid account or account/partition combination", "invalid partition specified: bigmem"):
        assert remedy_for(Ending.REFUSED, words, "solve", False) == "Correct the settings"
    for words in ("PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "Memory specification can not be"):
        assert "--resources" in remedy_for(Ending.REFUSED, words, "solve", False)


def test_a_slow_job_asks_for_the_time_that_its_speed_needs():
    attempts = Attempts(FIRST, Limits(), retries=0)
    assert attempts.try_again(Ending.TIME, share_done=0.05)
    assert 190 < attempts.request.minutes < 2 * 190


def test_a_job_at_the_limit_of_time_goes_on_for_as_long_as_it_gains():
    attempts = Attempts(FIRST, Limits(minutes=4), retries=1)
    assert all(attempts.try_again(Ending.TIME, tenths / 10) for tenths in range(1, 10))
    assert attempts.request.minutes == 4 and not attempts.try_again(Ending.TIME, 0.9)


def test_a_grown_request_that_is_refused_falls_back_and_grows_no_more():
    assert not Attempts(FIRST, Limits(), retries=3).try_again(Ending.REFUSED)
    attempts = Attempts(FIRST, Limits(), retries=3)
    assert attempts.try_again(Ending.MEMORY) and attempts.try_again(Ending.REFUSED)
    assert attempts.request == FIRST and not attempts.can_have_more_memory
    assert attempts.try_again(Ending.TIME) and attempts.request == Request(30, 1000)


def test_any_failures_stay_within_the_limits_and_come_to_an_end():
    draw, failures = random.Random(0), [ending for ending in Ending if ending is not Ending.PREEMPTED]
    for _ in range(500):
        limits = Limits(draw.randint(1, 500), draw.randint(500, 20000))
        attempts, n_attempts = Attempts(FIRST, limits, retries=3), 1
        while attempts.try_again(draw.choice(failures)):
            assert attempts.request.minutes <= limits.minutes and attempts.request.mem_mb <= limits.mem_mb
            n_attempts += 1
            assert n_attempts < 20


def test_a_job_asks_for_memory_only_if_it_would_get_more(project, monkeypatch):
    assert [can_have_more_memory(project.folder, "shard", 2) for _ in range(3)] == [True, True, False]
    for told in (True, False):
        monkeypatch.setenv(HAS_MORE_MEMORY, str(int(told)))
        assert can_have_more_memory(project.folder, "shard" if told else "other", 2) == told


SHORT = """from pydantic import BaseModel
from verikernels._runtime.backends import require_memory
from verisweep import Output
class Parameters(BaseModel):
    x: int = 0
OUTPUTS = {"y": Output("x")}
def solve(p):
    require_memory(2**60 * (p.x == 1).any(), "cpu", "it", "ask for less")
    return {"y": 1.0 * p.x}
"""


def test_a_point_that_is_refused_for_its_memory_makes_the_job_ask_for_more(project):
    project.put("k.py", SHORT)
    project.generate("kernel: k.py\nsweep: [grid: {x: [0, 1, 2]}]", retries=1)
    with pytest.raises(RuntimeError, match=r"1 point\(s\) ran out of memory"):
        project.solve()
    project.solve()
    project.finish()
    assert project["status"] == ["ok", "error", "ok"]


def test_a_request_covers_what_each_thread_takes_besides(project, monkeypatch):
    study = project.load("kernel: ranlux\nsweep: [grid: {replicate: [1, 2, 3]}]")
    monkeypatch.setattr(type(study.kernel), "scratch_bytes", lambda self, points: 1e9 * points["replicate"])
    project.generate()
    (shard,) = (header := project.plan.header).to_solve
    assert 3 * 3000 / 0.7 < solve_request(header, shard, 4, 1)["mem_mb"] < 16000
    assert 4000 + 3000 / 0.7 < solve_request(replace(header, backend="cuda"), shard, 2, 1)["mem_mb"] < 9000
