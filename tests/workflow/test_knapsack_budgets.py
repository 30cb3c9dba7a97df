"""Studies of knapsacks with counts, groups, several budgets, and items that must be in or out."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from verikernels import knapsack
from verikernels.errors import InputError
from verikernels.parameters import ABSENT
from verisweep import open_results
from verisweep.report.page import write_report

EXAMPLES = Path(__file__).parents[2] / "config" / "studies"
KNAPSACK = "kernel: knapsack\n"
ITEMS = 'item,value,weight,quantity\ntent,145,5,2\n"rope, long",70,2,3\nlamp,60,3,1\n'
STAFFED = "item,value,cost,staff\na,5,2,1\nb,4,2,3\nc,3,1,1\n"
TWO = KNAPSACK + "fixed:\n  file: a.csv\n  budgets: cost, staff\n"


def test_the_example_shows_what_comes_and_goes(project, backend):
    shutil.copytree(EXAMPLES / "data", project.root / "data")
    assert project.run((EXAMPLES / "knapsack_portfolio.yaml").read_text("utf-8"), backend=backend) == 6
    assert set(project["verdict"]) <= {"proved", "reproduced"} and (project["rechecked"] == 1).all()
    (items,) = knapsack.read_instances(
        EXAMPLES / "data/portfolio.csv", budgets="cost, staff", columns={"profit": "NPV"}
    )
    solution = knapsack.solve(items, capacity={"cost": project["capacity_cost"], "staff": 12})
    assert (project["taken"] == solution.taken).all() and (project["profit"] == solution.profit).all()
    assert (project["used_staff"] == solution.used["staff"]).all() and (project["by_highs"] == 1).all()
    with open_results(project.folder.results) as results:
        assert results["resource_label"].values.tolist() == ["cost", "staff"]
    write_report(project.folder.results, page := project.root / "report.html")
    table = page.read_text("utf-8").partition("The items that come and go")[2].partition("</table>")[0]
    assert "capacity_cost = 300" in table and table.index("solar array") < table.index("fire alarms")


def test_quantities_and_items_by_name(project, backend):
    project.put("a.csv", ITEMS)
    sweep = "sweep: [grid: {required: [null, lamp, 'rope, long', 'lamp, tent'], capacity: [7, 17]}]"
    project.run(KNAPSACK + f"fixed: {{file: a.csv}}\n{sweep}", backend=backend)
    np.testing.assert_array_equal(project["profit"], [215, 500, 200, 490, 215, 500, np.nan, 490])
    assert project["status"] == ["ok"] * 6 + ["infeasible", "ok"] and project["taken"][1].tolist() == [
        2,
        3,
        0,
    ]
    assert set(project["verdict"]) <= {"proved", "reproduced"} and (project["recomputed"] == 2).all()
    assert not project["by_highs"].any() and "no set meets" in project["message"][6]


def test_counts_of_generated_items(project, backend):
    fixed = "fixed: {family: weakly_correlated, n_items: 9, max_weight: 50, capacity: 700}\n"
    project.run(KNAPSACK + fixed + "sweep: [grid: {counts: [null, 0, 1, 3, inf]}]", backend=backend)
    items = knapsack.generate("weakly_correlated", 9, 50, backend="cpu")
    expected = knapsack.solve(items, capacity=700, counts=[[k] * 9 for k in (1, 0, 1, 3, np.inf)])
    assert (project["taken"] == expected.taken).all() and (project["recomputed"] == 2).all()
    assert set(project["verdict"]) <= {"proved", "reproduced"}


def test_a_plain_study_has_no_further_columns(project):
    project.run(KNAPSACK + "fixed: {family: circle, n_items: 3}")
    with open_results(project.folder.results) as results:
        assert "selected" in results and not {"taken", "by_highs", "used", "required"} & {*results}


def test_files_of_several_kinds_in_one_study(project):
    project.put("data/1.txt", "2\n3 2 0\n5 4 3\n2 2 1\n1 3 1\n4 3\n1 1 0\n7 2 2\n")
    project.put("data/2.csv", "value,weight,capacity\n3,2,2\n")
    project.put("data/3.csv", "value,weight,capacity,exactly one\n3,2,2,\n-1.5,2,2,x\n")
    project.put("data/4.csv", "value,weight,capacity\n1000.1,1,3\n0.3,2,3\n0.30000000000000004,2,3\n")
    project.run(KNAPSACK + 'sweep: [grid: {file: {glob: "data/*"}}]')
    assert project["profit"].tolist() == [8, 7, 3, -1.5, 1000.4] and project["by_highs"].tolist() == [
        1,
        0,
        0,
        1,
        0,
    ]
    assert set(project["verdict"]) <= {"proved", "reproduced"} and project["taken"][4].tolist() == [1, 0, 1]
    np.testing.assert_array_equal(project["used"][:3], [[3, 2], [2, np.nan], [2, np.nan]])
    assert project["exact_profit"].tolist() == [8, 7, 3, -15, ABSENT]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"taken": [1, 1, 0]}, "not that of the flagged items"),
        ({"used_staff": 1}, "disagree"),
        ({"used": [3, 1], "used_staff": 1}, "not that of the flagged items"),
        (
            {"taken": [1, 0, 0], "selected": [1, 0, 0], "n_selected": 1, "used": [2, 1]}
            | dict.fromkeys(("profit", "upper_bound", "exact_profit", "exact_upper_bound"), 5)
            | {"weight": 2, "exact_weight": 2, "used_cost": 2, "used_staff": 1},
            "a better one exists",
        ),
    ],
)
def test_damaged_stored_answers_fail(project, changes, message):
    project.put("a.csv", STAFFED)
    assert project.run_damaged(TWO + "  capacity_cost: 4\n  capacity_staff: 3", changes) == ["failed"]
    assert message in project["message"][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO + "  capacity_cost: 4", "capacity_staff = null: set it, or else capacity_ratio"),
        (TWO + "  capacity: 4", "budgets is set, so set capacity_cost"),
        (TWO + "  capacity_staf: 4", "did you mean 'capacity_staff'"),
        (KNAPSACK + "fixed: {file: a.csv, budgets: [cost, staff]}", "as in budgets: 'cost, staff'"),
        (KNAPSACK + "fixed: {file: a.csv, required: [a, b]}", "as in required: 'a, b'"),
        (KNAPSACK + "fixed: {file: a.csv, budgets: total cost}", "cannot be a parameter"),
        (KNAPSACK + "fixed: {file: a.csv}\nsweep: [grid: {budgets: [cost]}]", "stand under fixed"),
        (KNAPSACK + "fixed: {file: a.csv, counts: 1.5}", "must be a whole number"),
        (KNAPSACK + "fixed: {family: circle, n_items: 3, required: a}", "is for items from a file"),
    ],
)
def test_a_wrong_study_fails_before_any_job(project, text, message):
    project.put("a.csv", STAFFED)
    with pytest.raises(InputError, match=message):
        project.generate(text)
