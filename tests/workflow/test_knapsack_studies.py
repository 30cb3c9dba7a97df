"""Studies of knapsack: files with several instances, mixed sizes, curves and walks."""

import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import xarray

from verikernels import knapsack
from verikernels.errors import InputError
from verikernels.knapsack.problem.families import Family
from verikernels.knapsack.verify.reference import table

EXAMPLES = Path(__file__).parents[2] / "config" / "studies"
KNAPSACK = "kernel: knapsack\n"
GLOB = KNAPSACK + 'sweep: [grid: {file: {glob: "data/*"}}]\n'
FOUR = "4 9\n10 5\n9 5\n7 4\n3 3\n"
BLOCKS = (
    "first\nn 2\nc 3\nz 4\ntime 0.00\n1,4,3,1\n2,3,2,0\n-----\n\n"
    "second\nn 3\nc 5\nz 9\ntime 0.00\n1,4,3,1\n2,5,2,1\n3,6,4,0\n-----\n"
)
FILL = -128


def assert_fully_verified(project):
    assert set(project["verdict"]) <= {"proved", "reproduced"} and set(project["status"]) == {"ok"}
    assert (project["rechecked"] == 1).all() and (project["recomputed"] == 2).all()


def test_every_family(project, backend):
    grid = f"family: {list(get_args(Family))}, capacity_ratio: [null, 0.29], instance_seed: [0, 7]"
    assert project.run(KNAPSACK + f"fixed: {{n_items: 40}}\nsweep: [grid: {{{grid}}}]", backend=backend) == 36
    assert_fully_verified(project)
    names = ("family", "capacity_ratio", "instance_seed", "profit", "selected")
    for family, ratio, seed, profit, selected in zip(*(project[name] for name in names), strict=True):
        items = knapsack.generate(family, 40, instance_seed=seed, backend="cpu")
        capacity = int(items.weights.sum()) * round(100 * ratio) // 100
        assert profit == table(items.profits, items.weights, capacity)[-1] == items.profits @ selected
        assert items.weights @ selected <= capacity


def test_a_glob_of_every_form_and_of_bad_files(project, backend):
    project.put("data/1.txt", FOUR)
    project.put("data/2.csv", BLOCKS)
    project.put("data/3.csv", "name;Weight;Value;Capacity\na;1,5;2,25;2,9\nb;1,4;1;\nc;2;3;\n")
    project.put("data/4.in", "2\n0 3 1000000000\n1 4 1000000001\n2000000000\n")
    project.put("data/5.kp", "\n2\n4\n\n3 2\n5 3\n")
    project.put("data/6.txt", FOUR[:-8])
    project.put("data/7.csv", "profit,weight\n1,-2\n")
    project.put("data/8.csv", "profit,weight\n1,2\n")
    assert project.run(GLOB + "verify_budget_s: 1", backend=backend) == 9
    assert project["instance"].tolist() == [0, 0, 1, 0, 0, 0, 0, 0, 0]
    np.testing.assert_array_equal(project["profit"], [17, 4, 9, 3.25, 4, 5, *[np.nan] * 3])
    assert project["exact_profit"][3] == 325 and project["exact_weight"][3] == 29
    assert project["status"] == ["ok"] * 6 + ["error"] * 3
    assert set(project["verdict"][:6]) <= {"proved", "reproduced"}
    assert project["selected"][:3].tolist() == [[1, 0, 1, 0], [1, 0, FILL, FILL], [1, 1, 0, FILL]]
    for part, message in zip(("cut off", "line 2", "no capacity"), project["message"][6:], strict=True):
        assert part in message


def test_a_study_overrides_the_capacity_of_a_file(project, backend):
    project.put("data/a.txt", FOUR)
    sweep = "sweep: [zip: {capacity: [null, 0, 10.5, null], capacity_ratio: [null, null, null, 0.75]}]"
    project.run(KNAPSACK + f"fixed: {{file: data/a.txt}}\n{sweep}\nkeep: [profit_curve]", backend=backend)
    assert_fully_verified(project)
    assert project["profit"].tolist() == [17, 0, 19, 20]
    with xarray.open_dataset(project.folder.results) as results:
        assert results["profit_curve"].count("budget").values.tolist() == [10, 1, 11, 13]
        assert results["profit_curve"][3].values.tolist() == [0, 0, 0, 3, 7, 10, 10, 10, 13, 17, 19, 19, 20]


def test_a_large_capacity_alone_gets_no_table(project):
    project.put("data/a.csv", "profit,weight\n3,200000000\n4,200000001\n")
    project.run(GLOB + "fixed: {capacity: 2.5e8}")
    assert project["profit"].tolist() == [4] and project["verdict"] == ["proved"]
    assert project["recomputed"].tolist() == [0]


def test_curves_past_the_limit_reserve_no_disk(project):
    project.put("a.txt", FOUR)
    sweep = f"sweep: [grid: {{capacity: {[9, *range(10**9, 10**9 + 200)]}}}]\nkeep: [profit_curve]"
    assert project.run(KNAPSACK + f"fixed: {{file: a.txt}}\n{sweep}") == 201
    assert project["status"] == ["ok"] + ["error"] * 200 and project["profit_curve"][0, -1] == 17
    assert "profit_curve would have 1,000,000,001 entries" in project["message"][1]


def test_walks_are_replayed_and_never_promoted(project, backend):
    fixed = "fixed: {family: uncorrelated, n_items: 60, steps: 200}\n"
    sweep = "sweep: [grid: {method: [exact, walk], walkers: [3, 5]}]\nreplicates: 2\nkeep: [walker_profits]"
    # The exact method has no use for walkers or replicates, so its four points are one.
    assert project.run(KNAPSACK + fixed + sweep, backend=backend) == 5
    assert project["verdict"][4:] == ["checked"] * 4 and project["recomputed"].tolist() == [2] * 4 + [1] * 4
    profit, each = project["profit"], project["walker_profits"]
    assert (profit[4:] < profit[0]).all() and (project["upper_bound"][4:] >= profit[0]).all()
    assert (np.nanmax(each[4:], axis=1) == profit[4:]).all() and np.isnan(each[:4]).all()
    assert (each[4:6, :3] == each[6:, :3]).all() and (each[4, :3] != each[5, :3]).all()


def test_a_limit_is_stored_and_can_be_taken_up_again(project, backend):
    text = KNAPSACK + "fixed: {family: circle, n_items: 300, time_limit_s: 1e-9}"
    assert project.run(text, backend=backend) == 1
    assert (project["status"], project["verdict"]) == (["limit"], ["checked"])
    assert project["gap"][0] > 0 and "time_limit_s" in project["message"][0]
    assert project.run(backend=backend) == 0 and project.run(backend=backend, recompute=("limit",)) == 1


def sums(profit, weight):
    of_profit = dict.fromkeys(("profit", "upper_bound", "exact_profit", "exact_upper_bound"), profit)
    return of_profit | {"weight": weight, "exact_weight": weight}


@pytest.mark.parametrize(
    ("rest", "changes", "message"),
    [
        ("", {"selected": [1, 1, 0, 0], **sums(19, 10)}, "weighs more"),
        ("", {"profit": 18}, "not that of the flagged items"),
        ("", {"n_selected": 3}, "n_selected"),
        ("", {"denominator": 0}, "does not follow"),
        ("", {"selected": [0, 1, 1, 0], **sums(16, 9)}, "a plain table gives the exact profit 17"),
        ("keep: [profit_curve]", {"profit_curve": [0, 0, 1]}, "another profit_curve"),
        ("fixed: {method: walk}", {"best_step": 1}, "replay"),
    ],
)
def test_damaged_stored_answers_fail(project, rest, changes, message):
    project.put("data/a.txt", FOUR)
    assert project.run_damaged(GLOB + rest, changes) == ["failed"]
    assert message in project["message"][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "family = null: set either family or file"),
        ("fixed: {family: circle}", "n_items = null: must be set"),
        ("fixed: {family: cirlce, n_items: 3}", "did you mean 'circle'"),
        ("fixed: {family: circle, n_items: 1e7}", "fixed.n_items = 10000000: must be at most"),
        ("fixed: {family: circle, n_items: 3, capacity: 1, capacity_ratio: 1}", "remove one"),
        ("fixed: {family: circle, n_items: 3, capacity: -1}", "fixed.capacity = -1.*at least 0"),
        ("fixed: {family: circle, n_items: 3, instance: 1}", "sweep instance_seed instead"),
        ("fixed: {file: a.txt, max_weight: 5}", "fixed.max_weight = 5: is for generated items"),
    ],
)
def test_a_wrong_study_fails_before_any_job(project, text, message):
    project.put("a.txt", FOUR)
    with pytest.raises(InputError, match=f"study.yaml: .*{message}"):
        project.generate(KNAPSACK + text)


@pytest.mark.parametrize(("name", "n_points"), [("knapsack_families", 30), ("knapsack_budget", 3)])
def test_examples(project, name, n_points):
    shutil.copytree(EXAMPLES / "data", project.root / "data")
    assert project.run((EXAMPLES / f"{name}.yaml").read_text("utf-8")) == n_points
    assert_fully_verified(project)


def test_the_example_shows_the_gap_falling_with_effort(project):
    project.run((EXAMPLES / "knapsack_walk.yaml").read_text("utf-8"))
    gaps = (project["gap"] / project["upper_bound"]).reshape(4, 3, 3).mean(axis=2)
    assert (np.diff(gaps, axis=0) < 0).all() and (np.diff(gaps, axis=1) < 0).all() and gaps.min() > 0.1


@pytest.mark.parametrize(
    ("fixed", "gib"),
    [("family: uncorrelated", 0), ("family: circle", 1), ("family: uncorrelated, memory_limit_gib: 4", 4)],
)
def test_a_cluster_job_asks_for_the_states(project, fixed, gib):
    project.generate(f"kernel: knapsack\nfixed: {{n_items: 50, {fixed}}}")
    header = project.plan.header
    assert [size.scratch_bytes for size in header.to_solve.values()] == [gib * 2**30]
