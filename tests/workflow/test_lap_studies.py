"""Studies of linear assignment, and with them file parameters, globs and instances."""

import csv
import gzip
import shutil
from pathlib import Path
from typing import get_args

import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from benchmarks.lap_sparse import random_pairs
from verikernels import lap
from verikernels.errors import InputError
from verikernels.lap.kernel import KERNEL
from verikernels.lap.parameters import Family, Parameters
from verikernels.parameters import batch_of
from verisweep.store.files import file_sha256

EXAMPLES = Path(__file__).parents[2] / "config" / "studies"
LAP = "kernel: lap\n"
GLOB = LAP + 'sweep: [grid: {file: {glob: "data/*"}}]\n'
INF, FILL = np.inf, -(2**31)
TALL = np.array([[8, 4, 7], [5, 2, 3], [9, 6, 7], [9, 4, 8]], float)
BLOCKED = np.array([[INF, 1, INF], [INF, 3, INF], [2, INF, 3]])
HUGE = 2**60 + np.array([[1, 0], [0, 1]])


def put(project, name, content):
    return project.put(f"data/{name}", content)


def optimum(costs, maximize=False):
    return costs[linear_sum_assignment(costs, maximize)].sum()


def summary(project):
    with project.folder.summary.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def assert_fully_verified(project):
    assert set(project["verdict"]) == {"proved"}
    assert (project["rechecked"] == 1).all() and (project["recomputed"] == 2).all()


def test_every_family(project, backend):
    grid = f"family: {list(get_args(Family))}, n_cols: [null, 5, 40], maximize: [false, true]"
    text = LAP + f"fixed: {{n_rows: 9, seed: 3}}\nsweep: [grid: {{{grid}}}]\nreplicates: 2"
    # Machol-Wien draws nothing, so its replicates are one point.
    assert project.run(text, backend=backend) == 60 - 6
    assert_fully_verified(project)
    names = ("family", "n_cols", "maximize", "replicate", "objective", "exact_objective", "assignment")
    for family, n_cols, maximize, replicate, objective, exact, assignment in zip(
        *(project[name] for name in names), strict=True
    ):
        costs = lap.generate(family, 9, n_cols, seed=3, replicate=replicate, backend="cpu")
        # Nine terms, summed in another order.
        assert objective == pytest.approx(optimum(costs, maximize), rel=1e-14)
        assert objective == pytest.approx(
            costs[assignment >= 0, assignment[assignment >= 0]].sum(), rel=1e-14
        )
        assert exact == (objective if family == "integer" else -(2**63))


def test_a_glob_of_every_form_and_of_bad_files(project, backend):
    batch = np.stack([np.eye(3), BLOCKED, np.diag([1, np.nan, 1]), 1 + np.eye(3)])
    put(project, "1.csv", ",a,b,c\nx,inf,11,8\ny,8,inf,7\n")
    put(project, "2.txt.gz", gzip.compress(b"2\n1 2 7\n2 1 8\n"))
    put(project, "3.txt", "3\n1 2 3 4\n")
    put(project, "4.npy", batch)
    put(project, "5.npy", put(project, "5.npy", batch).read_bytes()[:-8])
    put(project, "6.npy", np.empty((0, 2, 2)))
    with h5py.File(project.root / "data" / "10.h5", "w") as file:
        file["costs"] = np.stack([TALL, 2 * TALL])
    assert project.run(GLOB, backend=backend) == 11
    expected = [
        ("1.csv", 0, "ok", 16, ""),
        ("2.txt.gz", 0, "ok", 15, ""),
        ("3.txt", 0, "error", np.nan, "3.txt: line 2: the file is cut off"),
        ("4.npy", 0, "ok", 0, ""),
        ("4.npy", 1, "infeasible", INF, "2 row(s) (0, 1, from 0) are allowed only 1 column(s)"),
        ("4.npy", 2, "error", np.nan, "row 1, column 1 (from 0) is nan"),
        ("4.npy", 3, "ok", 3, ""),
        ("5.npy", 0, "error", np.nan, "5.npy is cut off"),
        ("6.npy", 0, "error", np.nan, "the file holds 0"),
        ("10.h5", 0, "ok", 15, ""),
        ("10.h5", 1, "ok", 30, ""),
    ]
    files, instances, statuses, objectives, messages = map(list, zip(*expected, strict=True))
    assert project["file"] == [f"data/{name}" for name in files]
    assert (project["instance"].tolist(), project["status"]) == (instances, statuses)
    assert project["verdict"] == ["unchecked" if status == "error" else "proved" for status in statuses]
    assert project["recomputed"].tolist() == [0 if status == "error" else 2 for status in statuses]
    np.testing.assert_array_equal(project["objective"], objectives)
    for part, message in zip(messages, project["message"], strict=True):
        assert part in message and bool(part) == bool(message)
    assert project.run(backend=backend) == statuses.count("error")


def test_instance_and_dataset_choose_within_a_file(project):
    with h5py.File(project.root / "costs.h5", "w") as file:
        file.update(hours=np.stack([TALL * k for k in (1, 2, 3)]), prices=TALL.T * 10)
    text = LAP + "fixed: {file: costs.h5}\nsweep: [grid: {dataset: [hours, prices]}]\n"
    assert project.run(text + 'where: "instance != 1"') == 3
    assert project["objective"].tolist() == [15, 45, 150]
    assert (
        project.run(LAP + "fixed: {file: costs.h5, dataset: hours}\nsweep: [grid: {instance: [2, 7, 1]}]")
        == 2
    )
    np.testing.assert_array_equal(project["objective"], [45, np.nan, 30])
    assert "no instance 7; the file holds 3" in project["message"][1]


def test_instances_in_any_order(project):
    put(project, "batch", np.stack([TALL * k for k in (1, 2, 3)]))
    project.run(LAP + "fixed: {file: data/batch}\nsweep: [grid: {instance: [2, 0, 1]}]")
    assert project["objective"].tolist() == [45, 15, 30]
    assert_fully_verified(project)


def test_a_derived_file_has_all_its_instances(project):
    put(project, "batch", np.stack([TALL, 2 * TALL]))
    project.run(LAP + "derived: {file: \"'data/other' if maximize else 'data/batch'\"}")
    assert project["objective"].tolist() == [15, 30]


def test_a_table_names_files_and_their_formats(project):
    put(project, "a.csv", "0,1,2\n4.0,1,3\n2,0,5\n")
    (project.root / "runs.csv").write_text("file,format\ndata/a.csv,\ndata/a.csv,csv_header\n")
    project.run(LAP + "sweep: [table: runs.csv]")
    assert project["status"] == ["error", "ok"] and project["objective"][1] == 3
    assert "ambiguous" in project["message"][0]


def test_identity_is_content_and_not_path(project):
    path = put(project, "a.npy", TALL)
    assert project.run(GLOB) == 1
    identity = project["point_id"]
    shutil.copy(path, path.with_name("copy"))
    path.rename(path.with_name("b.npy"))
    assert project.run(GLOB + "fixed: {seed: 5}\nverify_budget_s: 11") == 0
    assert project["point_id"] == identity * 2 and project["file"] == ["data/b.npy", "data/copy"]
    assert_fully_verified(project)

    changed = put(project, "b.npy", TALL + 1)
    assert project.run() == 1 and project["objective"].tolist() == [18, 15]
    assert project["inputs/path"] == project["file"] and project["inputs/sha256"][0] == file_sha256(changed)


@pytest.mark.parametrize("before", ["solve", "verify"])
def test_a_file_changed_during_a_run_is_an_error(project, before):
    put(project, "a.npy", TALL)
    put(project, "b.npy", TALL + 1)
    project.generate(GLOB)
    if before == "verify":
        project.solve()
    put(project, "a.npy", TALL + 2)
    if before == "solve":
        project.solve()
    project.finish()
    assert project["status"] == ["error", "ok"] and "a.npy changed after" in project["message"][0]
    assert project.run() == 1 and project["objective"].tolist() == [21, 18]


def test_integer_objectives_past_float64(project):
    put(project, "a.npy", HUGE + 1)
    put(project, "b.npy", TALL)
    project.run(GLOB)
    assert project["verdict"] == ["proved"] * 2 and project["recomputed"].tolist() == [2, 2]
    assert project["exact_objective"][0] == 2**61 + 2 and project["assignment"][0, :2].tolist() == [1, 0]
    assert [row["exact_objective"] for row in summary(project)] == [str(2**61 + 2), ""]
    with xarray.open_dataset(project.folder.results, mask_and_scale=False) as results:
        assert results["exact_objective"][0].item() == 2**61 + 2


def test_problems_without_rows_or_columns(project):
    put(project, "a.npy", np.empty((0, 3)))
    sweep = "sweep: [zip: {family: [null, uniform, uniform], file: [data/a.npy, null, null], "
    project.run(LAP + sweep + "n_rows: [null, 0, 2], n_cols: [null, 3, 0]}]")
    assert_fully_verified(project)
    assert project["objective"].tolist() == project["n_matched"].tolist() == [0, 0, 0]
    assert project["assignment"].tolist() == [[FILL, FILL], [FILL, FILL], [-1, -1]]
    assert project.run(LAP + "fixed: {file: data/a.npy}") == 0
    assert project["assignment"].tolist() == [[FILL]] and project["col_duals"].tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_mixed_sizes_are_padded(project, engine):
    pytest.importorskip({"netcdf4": "netCDF4"}.get(engine, engine))
    put(project, "a.npy", TALL)
    put(project, "b.npy", np.array([[3.0, 2, 5, 4, 1]]))
    put(project, "c.csv", "no costs")
    project.run(GLOB)
    assert project["assignment"].tolist() == [[0, 2, -1, 1], [4, FILL, FILL, FILL], [FILL] * 4]
    with xarray.open_dataset(project.folder.results, engine=engine) as results:
        assert results.sizes == {"point": 3, "row": 4, "col": 5}
        for name, dim, counts in [
            ("assignment", "row", [4, 1, 0]),
            ("row_duals", "row", [4, 1, 0]),
            ("col_duals", "col", [3, 5, 0]),
        ]:
            assert results[name].count(dim).values.tolist() == counts
        duals = results["row_duals"].sum("row") + results["col_duals"].sum("col")
        assert duals.values[:2].tolist() == results["objective"].values[:2].tolist() == [15, 1]
        assert results["n_rows"].isnull().all() and results["file"].values.tolist() == project["file"]


def test_maximize_and_cost_limit(project):
    put(project, "sparse.txt", "2\n1 1 1\n1 2 6\n2 1 7\n")
    sweep = "sweep: [grid: {maximize: [false, true], cost_limit: [null, 0, 6.5, 100]}]"
    project.run(LAP + "fixed: {file: data/sparse.txt}\n" + sweep)
    assert_fully_verified(project)
    assert project["objective"].tolist() == [13, 0, 1, 13, 13, 13, 7, 0]
    assert project["n_matched"].tolist() == [2, 0, 1, 2, 2, 2, 1, 0]


@pytest.mark.parametrize(
    "sweep",
    [
        "[grid: {cost_limit: [1e18, inf]}]",
        "[grid: {cost_limit: [1e300, .inf]}]",
        "[table: data/limits.csv]",
    ],
)
def test_far_and_infinite_limits(project, backend, sweep):
    put(project, "costs.csv", "9,inf\n1,inf\n")
    put(project, "limits.csv", "cost_limit\n1e13\ninf\n")
    project.run(LAP + f"fixed: {{file: data/costs.csv}}\nsweep: {sweep}", backend=backend)
    assert_fully_verified(project)
    assert project["objective"].tolist() == [1, 1] and project["cost_limit"][1] == INF


def test_only_points_that_a_limit_could_have_spoilt_have_a_new_revision(project):
    file = str(project.put("costs.csv", "4,1\n2,7\n"))
    uniform, integer = ({"family": family, "n_rows": 64} for family in ("uniform", "integer"))
    for given, revision in [
        ({"file": file}, 1),
        ({"file": file, "cost_limit": 5.0}, 2),
        (uniform, 1),
        (uniform | {"cost_limit": 100.0}, 1),
        (uniform | {"cost_limit": 1e13}, 2),
        (uniform | {"cost_limit": -1e13, "maximize": True}, 2),
        (integer | {"cost_limit": 1e18}, 1),
        (integer | {"cost_limit": 1e19}, 2),
    ]:
        points = batch_of(Parameters, Parameters(**given).model_dump(mode="json"))
        assert KERNEL.revisions(points).tolist() == [revision], given


def test_file_names_stay_text(project):
    names = ["007", "1e5", "=1+1", 'a, "b".csv', "größe"]
    for at, name in enumerate(names):
        (project.root / name).write_text(f"{at}.5,9\n")
    project.run(LAP + f"sweep: [grid: {{file: {names}}}]")
    assert project["file"] == names
    assert [row["file"] for row in summary(project)] == ["007", "1e5", "'=1+1", *names[3:]]


def damaged_run(project, costs, rest, changes):
    """The first of two points is damaged."""
    put(project, "costs", np.stack([costs, costs[::-1]]))
    return project.run_damaged(GLOB + rest, changes)


@pytest.mark.parametrize(
    ("costs", "changes"),
    [
        (TALL, {"assignment": [2, 0]}),
        (TALL, {"assignment": [0, 0]}),
        (TALL, {"assignment": [7]}),
        (TALL, {"row_duals": [50]}),
        (TALL, {"col_duals": [np.nan]}),
        (TALL, {"objective": 14}),
        (TALL, {"objective": INF}),
        (TALL, {"n_matched": 2}),
        (TALL.astype(int), {"objective": 14}),
        (TALL.astype(int), {"objective": 14, "exact_objective": 14}),
        (TALL.astype(int), {"row_duals": [2.0**60]}),
        (BLOCKED, {"row_duals": [0]}),
        (BLOCKED, {"objective": 6}),
    ],
)
def test_the_certificate_rejects_a_damaged_stored_answer(project, costs, changes):
    assert damaged_run(project, costs, "verify_budget_s: 0", changes) == ["failed", "proved"]
    assert "certificate rejects" in project["message"][0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"assignment": [0, 1], "exact_objective": 2**61 + 2}, "SciPy finds an assignment better by 2"),
        ({"assignment": [0, 0]}, "not a valid matching"),
        ({"exact_objective": 2**61 - 1}, "not the sum"),
        ({"objective": 1.0}, "differ"),
    ],
)
def test_scipy_rejects_damage_where_stored_duals_are_rounded(project, changes, message):
    assert damaged_run(project, HUGE, "", changes) == ["failed", "proved"]
    assert message in project["message"][0] and not project["rechecked"].any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "family = null: set either family or file"),
        ("fixed: {family: uniform}", "n_rows = null: must be set"),
        ("fixed: {family: unifrom, n_rows: 3}", "fixed.family = 'unifrom': .*did you mean 'uniform'"),
        ("fixed: {family: uniform, n_rows: -1}", "fixed.n_rows = -1: must be at least 0"),
        ("fixed: {family: uniform, n_rows: 1e6}", "fixed.n_rows = 1000000: .*7.276 TiB; the limits are"),
        ("fixed: {family: uniform, n_rows: 3, instance: 1}", "fixed.instance = 1: is for files"),
        (
            "fixed: {family: uniform, n_rows: 3, format: csv}",
            "fixed.format = 'csv': is for costs from a file",
        ),
        ("fixed: {family: uniform, n_rows: 3, cost_limit: -.inf}", "fixed.cost_limit = -inf: .*or inf for"),
        (
            "fixed: {family: uniform, n_rows: 3, cost_limit: inf, maximize: true}",
            "fixed.cost_limit = inf: .*or -inf under maximize",
        ),
        ("fixed: {family: uniform, n_rows: 3, maximize: 1}", "fixed.maximize = 1: must be true or false"),
        ("fixed: {file: data/a.npy, family: uniform}", "fixed.family = 'uniform': .*remove one"),
        ("fixed: {file: data/a.npy, instance: -1}", "fixed.instance = -1: must be at least 0"),
        ("fixed: {file: data/a.npy, format: CSV}", "fixed.format = 'CSV': .*did you mean 'csv'"),
        ("fixed: {file: data/a.np}", "fixed.file = 'data/a.np': there is no file .*did you mean 'a.npy'"),
        ("fixed: {file: data}", "fixed.file = 'data': is a folder; .*glob"),
        ("fixed: {file: data/*.npy}", r"fixed.file = 'data/\*.npy': .*glob"),
        ("fixed: {file: 7}", "fixed.file = 7: must be text"),
        ("fixed: {file: {glob: data/*}}", "fixed.file = .*move it to a grid"),
        ("sweep: [grid: {file: {glob: data/*.csv}}]", r"grid.file.glob = 'data/\*.csv': matches no file"),
        ("sweep: [grid: {file: {glb: data/*}}]", "did you mean 'glob'"),
        ("sweep: [grid: {n_rows: {glob: data/*}}]", "glob is only for parameters that name a file"),
        ("derived: {file: \"'data/a.npy'\"}\nwhere: instance < 2", "derived.file: .*set instance"),
    ],
)
def test_a_wrong_study_fails_before_any_job(project, text, message):
    put(project, "a.npy", TALL)
    with pytest.raises(InputError, match=f"study.yaml: .*{message}"):
        project.generate(LAP + text)
    assert not project.folder.root.exists()


def test_snakemake_names_a_bad_file_and_stores_the_rest(project):
    put(project, "good.npy", TALL)
    put(project, "bad.csv", "4,1\n2,nan\n")
    sweep = (
        "file: [data/good.npy, data/bad.csv, null], family: [null, null, uniform], n_rows: [null, null, 2]"
    )
    run = project.snakemake(LAP + f"sweep: [zip: {{{sweep}}}]")
    assert run.returncode != 0 and "Traceback" not in run.stdout
    assert "file=data/bad.csv): error: " in run.stdout and "line 2, column 2: 'nan'" in run.stdout
    assert project["verdict"] == ["proved", "unchecked", "proved"]


@pytest.mark.parametrize(("name", "n_points"), [("lap_families", 48), ("lap_shifts", 6)])
def test_examples(project, name, n_points):
    shutil.copytree(EXAMPLES / "data", project.root / "data")
    project.run((EXAMPLES / f"{name}.yaml").read_text("utf-8"))
    assert project["status"] == ["ok"] * n_points
    assert_fully_verified(project)


def as_text(pairs, form):
    lines = "".join(
        f"{i + 1} {j + 1} {c}\n" for i, j, c in zip(pairs.rows, pairs.cols, pairs.costs, strict=True)
    )
    return {
        "mtx": "%%MatrixMarket matrix coordinate integer general\n{} {} {}\n".format(
            *pairs.shape, len(pairs.costs)
        ),
        "txt": f"{pairs.shape[0]}\n",
        "csv": "worker task cost\n",
    }[form] + lines


def test_lists_of_pairs_are_solved_as_lists(project, backend):
    pairs = random_pairs(400, seed=0, each=4)
    for form in ("csv", "mtx", "txt"):
        put(project, f"a.{form}", as_text(pairs, form))
    put(project, "b.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 1\n2 1\n")
    put(project, "c.mtx", "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 0\n2 1 0.5\n")
    project.run(LAP + "sweep: [grid: {file: {glob: data/*}, maximize: [false, true]}]", backend=backend)
    assert_fully_verified(project)
    matrix = scipy.sparse.csr_array((pairs.costs + 1, (pairs.rows, pairs.cols)))
    best = [matrix[min_weight_full_bipartite_matching(matrix, most)].sum() - 400 for most in (False, True)]
    assert project["objective"].tolist() == [*best * 3, INF, -INF, 1, 1]
    assert project["exact_objective"].tolist()[:7] == [*best * 3, -(2**63)]
    assert "2 row(s) (0, 1, from 0) are allowed only 1 column(s)" in project["message"][6]
    assert project.run(LAP + "fixed: {file: data/b.mtx, cost_limit: .inf}", backend=backend) == 1
    assert_fully_verified(project)
    assert project["n_matched"].tolist() == [1]


def test_only_lists_that_are_solved_as_lists_have_a_new_revision(project):
    for n, revision in ((256, 1), (257, 4)):
        file = str(project.put(f"{n}.txt", f"{n}\n1 1 5\n"))
        assert (
            KERNEL.revisions(batch_of(Parameters, Parameters(file=file).model_dump(mode="json"))) == revision
        )


def test_each_route_rejects_a_worse_answer_to_a_list(project):
    pairs = random_pairs(300, seed=0, each=4)
    point = Parameters(file=project.put("a.mtx", as_text(pairs, "mtx"))).model_dump(mode="json")
    for maximize in (False, True):
        answer = lap.solve(pairs, maximize=maximize)
        stored = {
            "assignment": answer.assignment,
            "exact_objective": answer.objective,
            "objective": 1.0 * answer.objective,
        }
        for route in (KERNEL.recompute, KERNEL.replay):
            assert (
                route(point, stored).startswith("SciPy finds an assignment better")
                if maximize
                else route(point, stored) == ""
            )
    stored["assignment"][:2] = stored["assignment"][1::-1]
    assert "forbidden pair" in KERNEL.replay(point, stored)
    assert "feasible" in KERNEL.replay(
        point, stored | {"objective": np.float64(INF), "exact_objective": np.int64(-(2**63))}
    )


@pytest.mark.slow
def test_a_file_of_200000_rows(project):
    pairs = random_pairs(200_000, seed=0, each=4)
    put(project, "a.mtx.gz", gzip.compress(as_text(pairs, "mtx").encode(), 1))
    for budget_s, depth in ((10, 1), (200, 2)):
        project.run(GLOB + f"verify_budget_s: {budget_s}")
        assert (project["verdict"], project["rechecked"][0], project["recomputed"][0]) == (
            ["proved"],
            1,
            depth,
        )
    assert (
        project["exact_objective"][0] == pairs.costs[project["assignment"][0][pairs.rows] == pairs.cols].sum()
    )
