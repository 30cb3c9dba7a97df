"""`verisweep verify` works out a study's findings again, and rejects damaged ones."""

import shutil

import h5py
import numpy as np
import pytest
from test_searches import FIT, KERNEL, ROOT

STUDIES = {
    "fit": f"{FIT}, covariance: cov.csv}}",
    "bounded": FIT.replace("[0, 1]", "[0.4, 1]") + "}\nsweep: [grid: {c: [0, 1]}]",
    "exact": f"targets: {{curve: {np.exp(-0.3 * np.arange(6)).tolist()}}}\n"
    "fit: {over: {a: {start: 0.1, stop: 5, log: true}, b: [0, 1]}}",
    "simulated": f"{FIT}, covariance: cov.csv}}\nfixed: {{noise: 0.1}}\nreplicates: 3",
    "stopped": FIT + ", max_iterations: 1, screen: 2, starts: 1}",
    "roots": "sweep: [grid: {c: [0.5, 1.5, 9]}]\n" + ROOT,
    "nested": "solve_for: {over: {k: [0, 9]}, equations: 'curve[0] = b + 2'}\nderived: {a: k + 1}\n"
    "fit: {over: {b: [0, 2]}, screen: 8}\ntargets: {curve: [2.5, 1.5]}",
    "optimum": "optimize: {over: {a: [1, 5], n: [1, 3]}, minimize: y + n}\nfixed: {replicate: 0}",
    "constrained": "optimize: {over: {a: [1, 5]}, minimize: y, constraints: a >= 6, max_iterations: 5}",
    "noisy": "fixed: {noise: 1}\nreplicates: 5\noptimize: {over: {a: [0, 5]}, minimize: y}",
    "until": "sweep: [grid: {noise: [1, 9]}]\nreplicates: {until: {y: 0.2}, max: 300}",
    "replicates": "fixed: {noise: 1}\nsweep: [grid: {c: [0, 1]}]\nreplicates: 5",
    "indices": "sweep: [grid: {n: [2, 3]}, sensitivity: {n: 64, ranges: {a: [1, 2], u: [0, 1]}}]\n"
    "outputs: {z: 'u * sum(curve)'}",
}


@pytest.fixture
def results(project, toy):
    def run(name):
        project.put("k.py", KERNEL)
        np.savetxt(project.root / "cov.csv", 0.0005 * (np.eye(6) + 1), delimiter=",")
        project.search(f"kernel: k.py\n{STUDIES[name]}")
        return shutil.copy(project.folder.results, project.root / "alone.h5")

    return run


@pytest.fixture
def verify(verisweep):
    def call(path):
        """A fit gets the time for all its derivatives. Other studies would spend that on their sample."""
        with h5py.File(path) as file:
            budget_s = 60 if "correlations" in file else 0.2
        return verisweep("verify", path, "--inputs", ".", "--budget", budget_s)

    return call


def change(path, changes, row):
    with h5py.File(path, "r+") as file:
        for name, new in changes.items():
            file[name][row] = new(file[name][row]) if callable(new) else new


@pytest.mark.parametrize("name", STUDIES)
def test_true_findings_pass_in_their_folder_and_alone(project, results, verify, name):
    for path in (results(name), project.folder.results):
        code, printed = verify(path)
        assert "Fault" not in printed and "FAIL" not in printed, printed
        assert code == 0 or (name in ("stopped", "constrained") and "all are at a limit" in printed)
    assert "Worked out again" in printed and ("Not checked" in printed) == (name == "stopped"), printed


CONVERGED = {"search_converged": 1, "status": "ok", "message": ""}


@pytest.mark.parametrize(
    ("name", "changes", "row", "fault"),
    [
        ("fit", {"a_se": lambda x: 1.02 * x}, 0, "a_se is not what solving again gives"),
        ("fit", {"b_se": np.nan}, 0, "b_se is not"),
        ("fit", {"j_statistic": lambda x: 0.99 * x}, 0, "j_statistic is not"),
        ("fit", {"j_p_value": lambda x: 1.01 * x}, 0, "j_p_value is not"),
        ("fit", {"correlations/correlation": 0}, 1, "correlations is not"),
        ("fit", {"target_effects/effect": lambda x: -x}, 0, "target_effects is not"),
        ("fit", {"search_points": 5}, 0, "search_points is not"),
        ("bounded", {"message": ""}, 1, "at point 1, the message lacks a remark"),
        ("bounded", {"b_se": 0.1}, 0, "at point 0, b_se is not"),
        ("exact", {"a_se": 1e-4}, 0, "a_se is not"),
        ("stopped", CONVERGED, 0, "the estimates are no minimum"),
        ("stopped", {"status": "ok"}, 0, "the status or message hides it"),
        ("roots", CONVERGED, 2, "at point 2, the equations do not hold"),
        ("roots", {"search_miss": 1e-3}, 1, "search_miss is not"),
        ("roots", {"tried/y": 0}, slice(None), "y is another in tried"),
        ("optimum", {"search_objective": 0.5}, 0, "search_objective is not"),
        ("optimum", {"tried/search_objective": -1}, 3, "tried before the answer is better"),
        ("constrained", CONVERGED, 0, "the answer misses a constraint"),
        ("noisy", {"means/half_width": lambda x: x / 2}, 0, "its group means has another half_width"),
        ("until", CONVERGED, slice(None), "the mean of y is not as precise as claimed"),
        ("indices", {"sensitivity/total": 0.5}, 2, "its group sensitivity has another total"),
        ("indices", {"z": 0}, 500, "at point 500, z is not what its expression gives"),
    ],
)
def test_a_damaged_finding_is_rejected_without_the_folder(results, verify, name, changes, row, fault):
    change(path := results(name), changes, row)
    code, printed = verify(path)
    assert code == 1 and fault in printed, printed


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"message": "all is well"}, "its shard has another message"),
        ({"tried/a": 3}, "its tried/a is not what the search left"),
        ({"search_miss": 0}, "its search_miss is not what the search left"),
    ],
)
def test_in_its_folder_all_that_a_search_left_must_be_exact(project, results, verify, changes, fault):
    results("roots")
    change(project.folder.results, changes, 2)
    code, printed = verify(project.folder.results)
    assert code == 1 and fault in printed, printed


def test_a_damaged_table_of_means_is_rejected(project, results, verify):
    results("replicates")
    path = project.folder.table("means")
    path.write_text(path.read_text().replace(",5,0", ",6,0", 1))
    code, printed = verify(project.folder.results)
    assert code == 1 and "its means.csv has another count" in printed, printed


def test_a_functions_fit_is_checked_and_a_spent_budget_is_named(project, verisweep):
    project.put("m.py", "def f(a=1.0): return {'line': [a, 2 * a, 3 * a]}")
    project.search("kernel: m.py:f\ntargets: {line: [1, 2.2, 2.9]}\nfit: {over: {a: [0, 3]}, screen: 8}")
    arguments = "verify", project.folder.results, "--inputs", ".", "--budget"
    code, printed = verisweep(*arguments, 20)
    assert code == 0 and "the minimum of 1 fit(s)" in printed, printed
    assert "Not checked: the standard errors of 1 fit(s); raise --budget" in verisweep(*arguments, 0)[1]
