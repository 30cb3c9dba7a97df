"""A compiled function as a study's kernel: its parameters, its verdicts, its errors and its identity."""

import functools
import linecache
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import verisweep
from verikernels import ranlux
from verikernels._runtime.user_code import run_source
from verikernels.errors import InputError

ROOT = Path(__file__).parents[2]
HEAD = """import enum, math
from pathlib import Path
from typing import Annotated, Literal
import numpy as np, verisweep
from pydantic import Field
"""
KERNEL = "kernel: model.py:f\n"
XS = "sweep: [grid: {x: [1, 2, 3]}]\n"
WALK = """
@verisweep.compiled
def f(x, steps: int = 20, *, rng):
    path = np.zeros(steps)
    for t in range(1, steps):
        path[t] = 3.9 * math.sin(path[t - 1]) + x ** 0.3 * rng.normal()
    return {"last": path[-1], "path": path}
"""


def run(project, source, text=XS, **options):
    project.put("model.py", HEAD + source)
    return project.run(KERNEL + text, **options)


def test_a_chaotic_walk_is_reproduced_without_a_check_and_can_be_replayed(project, backend):
    text = "fixed: {seed: 5}\nsweep: [grid: {x: [1, 2], steps: [3, 200]}]\nreplicates: 3\n"
    assert run(project, WALK, text, backend=backend) == 12
    assert project["verdict"] == ["reproduced"] * 12 and project["message"] == [""] * 12
    assert len({*project["last"]}) == 12
    function = run_source(str(project.root / "model.py"), HEAD + WALK)[0].f
    found = verisweep.open_results(project.folder.results).sel(x=2, steps=200, replicate=1)
    assert np.array_equal(
        found.path, verisweep.interpret(function, x=2.0, steps=200, seed=5, replicate=1)["path"]
    )
    assert len(function(1.0, rng=np.random.default_rng(0))["path"]) == 20


@pytest.mark.gpu
def test_both_back_ends_store_the_same_bits(project):
    run(project, WALK, XS + "replicates: 700\nverify_budget_s: 0.2\n", backend="cuda")
    on_gpu, on_cpu = project.answers(), project.undisturbed()
    assert on_gpu["last"] == on_cpu["last"] and on_gpu["path"] == on_cpu["path"]
    assert "failed" not in project["verdict"] and len({*project["last"]}) == 2100


def test_results_do_not_depend_on_the_other_points(project):
    run(project, WALK, "fixed: {x: 2}\nreplicates: 2\n")
    assert run(project, WALK, "sweep: [grid: {x: [1, 2], steps: [20, 50]}]\nreplicates: 3\n") == 10
    assert project.answers() == project.undisturbed()


def test_points_outside_the_sample_claim_nothing(project):
    run(project, WALK, "fixed: {x: 1, steps: 2000}\nreplicates: 200\nverify_budget_s: 0.5\n")
    verdicts = np.array(project["verdict"])
    assert {*verdicts} == {"reproduced", "unchecked"}
    assert np.array_equal(verdicts == "reproduced", project["recomputed"] == 2)
    assert "verify_budget_s was used up" in max(project["message"])


@pytest.mark.parametrize("changes", [{"last": [0.5]}, {"path": [1e-300]}])
def test_the_interpreter_rejects_a_damaged_answer(project, changes):
    project.put("model.py", HEAD + WALK)
    assert project.run_damaged(KERNEL + XS, changes) == ["failed", "reproduced", "reproduced"]
    assert f"the interpreter gives another {min(changes)}" in project["message"][0]


def test_a_fault_in_the_sample_fails_the_points_outside_it(project):
    project.put("model.py", HEAD + WALK)
    text = KERNEL + "fixed: {x: 1, steps: 2000}\nreplicates: 50\nverify_budget_s: 0.2\n"
    assert project.run_damaged(text, {"last": [0.5] * 50}) == ["failed"] * 50
    assert 0 < np.count_nonzero(project["recomputed"]) < 50
    assert "a point of the sample has failed" in min(project["message"])


def test_texts_lists_and_none_are_parameters_too(project, backend):
    source = """
class Mode(enum.Enum):
    SLOW = "slow"
    FAST = "fast"
@verisweep.compiled
def f(way: Literal["sum", "all"] = "sum", weights: list[float] = [1.0], cap: float | None = None,
      mode=Mode.SLOW, on=True, counts: np.ndarray = np.array([1, 2]), scale=np.sqrt):
    total = sum(weights) * (2 if mode is Mode.FAST else 1) + on + scale(counts.sum() + 1)
    if cap is not None:
        total = min(total, cap)
    if way == "all":
        return {"total": total, "each": np.array(weights) * 2, "fit": {"on": on}}
    return {"total": total}
"""
    text = (
        "fixed: {mode: fast}\nsweep:\n- grid: {way: [sum, all], cap: [null, 6], weights: [[1], [2, 0.5]]}\n"
    )
    run(project, source, text, backend=backend)
    assert project["verdict"] == ["reproduced"] * 8
    assert project["total"].tolist() == [5, 8, 5, 6] * 2
    np.testing.assert_equal(project["each"], [[np.nan] * 2] * 4 + [[2, np.nan], [4, 1]] * 2)
    np.testing.assert_equal(project["fit_on"], [np.nan] * 4 + [1] * 4)


def test_a_list_may_come_from_a_file(project):
    project.put("data.csv", "t,weights\n0,1.5\n1,2\n")
    source = "@verisweep.compiled\ndef f(x, weights: list[float]):\n    return x * sum(weights)"
    run(project, source, XS + "fixed: {weights: data.csv}")
    assert project["value"].tolist() == [3.5, 7, 10.5] and project["verdict"] == ["reproduced"] * 3


def test_each_axis_of_an_output_may_differ_between_points(project, backend):
    source = "@verisweep.compiled\ndef f(n=1, m=1):\n    return np.full((3, m), 7.0)[:n]"
    run(project, source, "sweep: [grid: {n: [0, 2], m: [1, 3]}]", backend=backend)
    assert project["verdict"] == ["reproduced"] * 4
    assert np.nansum(project["value"], axis=(1, 2)).tolist() == [0, 0, 14, 42]


def test_errors_and_statuses_cost_their_points_alone(project, backend):
    source = """
@verisweep.compiled(max_iterations=1000)
def f(x):
    a = np.ones(3)
    while x == 2:
        a[0] += 1
    if x == 3:
        return verisweep.Status.INFEASIBLE
    for _ in range(10**15 if x == 6 else 0):
        a[1] = 3.9 * math.sin(a[1])
    status = verisweep.Status.LIMIT if x == 4 else verisweep.Status.OK
    return {"y": a[int(x) % 4 + 3 * (x == 5)], "status": status}
"""
    run(project, source, "sweep: [grid: {x: [1, 2, 3, 4, 5, 6]}]\ntimeout_s: 0.3", backend=backend)
    assert project["status"] == ["ok", "error", "infeasible", "limit", "error", "error"]
    assert project["verdict"] == ["reproduced", "unchecked", "reproduced", *["unchecked"] * 3]
    messages = project["message"]
    assert re.search(r"over 1,000 iterations, .* \(model.py, line 10\)", messages[1])
    assert messages[4] == "an index is out of range (model.py, line 17)"
    assert "timeout_s = 0.3" in messages[5]


def test_a_check_earns_a_verdict_outside_the_sample(project):
    source = """
@verisweep.checked_by(lambda x, root, pair: abs(root * root - x) < 1e-9 and len(pair) == 2, verdict="proved")
@verisweep.compiled
def f(x):
    return {"root": math.sqrt(x) + (x == 3), "pair": (x, x)}
"""
    run(project, source, XS + "verify_budget_s: 0")
    assert project["verdict"] == ["proved", "proved", "failed"]
    assert project["rechecked"].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "def f(x, way='a'):\n    return x if way == 'a' else sorted(x)",
            "model.py, line 8, in f: sorted cannot",
        ),
        ("def f(x, way='a', data: Path | None = None):\n    return x", "cannot use files, and so not data"),
        ("def f(x, workdir, way='a'):\n    return x", "and so not workdir"),
    ],
)
def test_what_cannot_be_compiled_is_refused_before_the_run(project, source, message):
    project.put("model.py", f"{HEAD}@verisweep.compiled\n{source}")
    with pytest.raises(InputError, match=message):
        project.load(KERNEL + "sweep: [grid: {x: [1], way: [a, b]}]")


def test_a_comment_recomputes_nothing_but_a_table_or_a_helper_does(project):
    source = """import helper
TABLE = np.loadtxt("table.txt")
@verisweep.compiled
def f(x):
    return helper.scaled(x) + TABLE[1]
"""
    project.put("table.txt", "1 2")
    project.put("helper.py", "def scaled(x):\n    return 10 * x")
    assert run(project, source) == 3
    assert run(project, source.replace("def f(x):", "# Words.\ndef f(x):")) == 0
    project.put("table.txt", "1 3")
    assert run(project, source) == 3 and project["value"].tolist() == [13, 23, 33]
    project.put("helper.py", "def scaled(x):\n    return 20 * x")
    assert run(project, source) == 3 and project["value"].tolist() == [23, 43, 63]


def test_a_search_over_a_compiled_function(project, backend):
    project.put("model.py", HEAD + "@verisweep.compiled\ndef f(x, y=2.0):\n    return math.exp(x) - y")
    text = KERNEL + "sweep: [grid: {y: [2, 3]}]\nsolve_for: {over: {x: [0, 2]}, equations: ['value == 0']}"
    project.search(text, backend=backend)
    assert np.allclose(project["x"], np.log([2, 3])) and project["verdict"] == ["reproduced"] * 2


def test_a_partial_is_sent_by_value_with_its_source(project, monkeypatch):
    source = HEAD + "@verisweep.compiled\ndef f(table, x, k=1):\n    return table[k] * x"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(source), None, source.splitlines(True), "<cell 1>"))
    exec(compile(source, "<cell 1>", "exec"), cell := {"__name__": "__main__"})
    function = functools.partial(cell["f"], np.array([1.0, 2.0, 3.0]), k=2)
    study = {"kernel": function, "sweep": [{"grid": {"x": [1, 2]}}]}
    found = verisweep.run(study, results=project.root / "out", report=False)
    assert found.value.values.tolist() == [3, 6] and (found.verdict == "reproduced").all()


def test_a_module_that_was_edited_after_its_import_is_refused(project, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    path = project.put("edited_model.py", HEAD + "@verisweep.compiled\ndef f(x=1.0):\n    return x + 1\n")
    function = __import__("edited_model").f
    monkeypatch.delitem(sys.modules, "edited_model")
    path.write_text(path.read_text().replace("x + 1", "x -  1"))
    with pytest.raises(InputError, match="has changed since f was imported"):
        verisweep.run({"kernel": function}, results=project.root / "out", report=False)


def test_the_page_shows_the_example_and_its_code_runs(project):
    page = (ROOT / "docs" / "compiled.md").read_text("utf-8")
    model, replay = re.findall(r"(?s)```python\n(.*?)```", page)
    (study,) = re.findall(r"(?s)```yaml\n(.*?)```", page)
    assert model == (ROOT / "examples/compiled/outbreak.py").read_text()
    assert (ROOT / "examples/compiled/compiled.yaml").read_text().endswith(study)
    project.put("outbreak.py", model)
    assert project.snakemake(study + "verify_budget_s: 0.2").returncode == 0
    found = verisweep.open_results(project.folder.results)
    # A large outbreak infects the share z with z = 1 - exp(-r0 z).
    share = found.share_infected.where(found.is_major == 1).sel(r0=3.0).mean().item()
    assert share == pytest.approx(1 - np.exp(-3 * share), abs=0.005)
    paths = f"import sys; sys.path += {[str(ROOT / name) for name in ('workflow', 'kernels')]}\n"
    printed = subprocess.check_output([sys.executable, "-c", paths + replay], cwd=project.root, text=True)
    assert float(printed) == found.peak.sel(r0=3.0, replicate=7)


DRAWING = """
def f(n: int = 70, *, rng):
    return {"uniform": rng.random(n), "normal": rng.normal(), "odd": (rng.integers(2**40, size=40) % 2).sum()}
"""


@pytest.mark.parametrize("decorator", ["", "@verisweep.compiled"])
def test_a_study_chooses_ranlux_for_its_draws(project, backend, decorator):
    """Plain or compiled, the uniform numbers are those of the point's own stream."""
    engines = ["ranluxpp", "std_ranlux24", "luscher_ranlxd2", "luscher_ranlxs0", "james_lux3"]
    text = f"sweep:\n- grid: {{rng: {engines}, seed: [0, 1, {2**62}]}}\n"
    text += "- zip: {replicate: [0, 257], n: [70, 900]}"
    assert run(project, decorator + DRAWING, text, backend=backend if decorator else "cpu") == 30
    assert {*project["verdict"]} <= {"reproduced" if decorator else "unchecked", "checked"}
    for row, engine in enumerate(project["rng"]):
        seed, replicate, n = (int(project[name][row]) for name in ("seed", "replicate", "n"))
        outputs = ranlux.Generator(engine, first_stream=seed, replicate=replicate, backend="cpu").raw(2 * n)
        bits = (
            outputs[:n]
            if engine in ("ranluxpp", "luscher_ranlxd2")
            else outputs[::2] * 2.0**24 + outputs[1::2]
        )
        assert np.array_equal(project["uniform"][row, :n], bits / 2**48), engine
    assert len({*project["normal"]}) == 30 and 17 < project["odd"].mean() < 23


def test_the_slab_example_transmits_the_exact_share(project, backend):
    project.put("photons.py", (ROOT / "examples/compiled/photons.py").read_text())
    project.run((ROOT / "examples/compiled/slab.yaml").read_text() + "verify_budget_s: 0.5", backend=backend)
    exact = 1 / (1 + project["depth"] / 2)
    errors = (project["transmitted"] - exact) / np.sqrt(exact * (1 - exact) / 1000)
    assert "reproduced" in project["verdict"] and "failed" not in project["verdict"]
    assert (abs(errors.reshape(5, -1).mean(axis=1)) < 4 / np.sqrt(200)).all() and 0.85 < errors.std() < 1.15


def test_an_unknown_engine_is_refused_with_the_nearest(project):
    with pytest.raises(InputError, match=r"rng.*ranluxp\b.*ranluxpp"):
        run(project, DRAWING, "fixed: {rng: ranluxp}")
    with pytest.raises(InputError, match="must name an engine"):
        verisweep.interpret(lambda rng: rng.random(), rng=np.random.default_rng())
