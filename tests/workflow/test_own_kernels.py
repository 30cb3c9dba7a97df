import re
from pathlib import Path

import numpy as np
import pytest

from verikernels import InputError

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "own-kernel.md").read_text("utf-8")
KEPLER, WITH_CUDA = re.findall(r"(?s)```python\n(.*?)```", PAGE)
(STUDY,) = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)

HEAD = """import numpy as np, verisweep
from pydantic import BaseModel
class Parameters(BaseModel):
    x: float = 1
    n: int = 2
OUTPUTS = {"y": "Twice x"}
"""
SOLVE = "def solve(p, xp):\n    return {'y': 2 * p.x}\n"
THREE = "kernel: k.py\nsweep: [grid: {x: [1, 2, 3]}]\n"


def test_the_example_is_the_tutorial():
    assert (ROOT / "examples" / "own_kernel" / "kepler.py").read_text("utf-8") == KEPLER


@pytest.mark.parametrize("source", [KEPLER, KEPLER + WITH_CUDA], ids=["arrays", "raw"])
def test_the_tutorial(project, backend, source):
    project.put("kepler.py", source)
    assert project.run(STUDY, backend=backend) == 200
    assert set(project["verdict"]) == {"proved"} and project["rechecked"].all()
    e, anomaly = project["eccentricity"], project["anomaly"]
    np.testing.assert_allclose(anomaly - e * np.sin(anomaly), project["mean_anomaly"], atol=1e-14)


def test_the_check_fails_a_wrong_answer_in_either_job(project):
    project.put("kepler.py", KEPLER.replace("range(60)", "range(2)"))
    project.run(STUDY)
    assert set(project["verdict"][:50]) == {"proved"} and project["verdict"][150] == "failed"
    project.put("kepler.py", KEPLER)
    assert project.run_damaged(STUDY, {"anomaly": 1e-8})[:2] == ["failed", "proved"]


def test_an_edit_computes_the_points_again_and_a_new_name_does_not(project):
    project.put("factor.py", "K = 2")
    project.put("k.py", HEAD + "from factor import K\n" + SOLVE.replace("2 *", "K *"))
    assert project.run(THREE) == 3 and project["verdict"] == ["unchecked"] * 3
    project.put("other.py", (project.root / "k.py").read_text())
    assert project.run(THREE.replace("k.py", "other.py")) == 0
    project.put("factor.py", "K = 3")
    assert project.run(THREE) == 3 and project["y"].tolist() == [3, 6, 9]
    project.put("k.py", HEAD + SOLVE)
    assert project.run() == 3 and project["y"].tolist() == [2, 4, 6]


def test_an_edit_while_jobs_wait_is_an_error_and_no_wrong_answer(project):
    project.put("k.py", HEAD + SOLVE)
    project.generate(THREE)
    project.put("k.py", "syntax error")
    project.solve()
    project.finish()
    assert project["status"] == ["error"] * 3 and "k.py changed after" in project["message"][0]


def test_arrays_statuses_and_kinds_of_parameters(project):
    project.put("a.txt", "12345")
    project.put(
        "k.py",
        """import numpy as np
from pathlib import Path
from typing import Literal
from pydantic import BaseModel
from verisweep import Output, Status
class Parameters(BaseModel):
    n: int
    file: Path
    flip: bool = False
    word: Literal["a", "bb"] = "a"
    replicate: int = 0
OUTPUTS = {"ramp": Output("Up", "int32", ("step",)), "size": Output("Bytes", "int64", on_request=True)}
BATCH_BY = "n"
def SECONDS(p):
    return 100.0 * p.n
def solve(p):
    ramp = np.where(p.flip, -1, 1)[:, None] * np.arange(p.n[0]) + p.replicate[:, None]
    size = [len(Path(file).read_text() + word) for file, word in zip(p.file, p.word)]
    return {"ramp": ramp, "size": size, "status": np.where(p.n == 1, Status.INFEASIBLE, Status.OK)}
def check(p, out):
    return p.n > 1
""",
    )
    text = "kernel: k.py\nfixed: {file: a.txt, word: bb}\nsweep: [zip: {n: [3, 1], flip: [true, false]}]\n"
    project.run(text + "replicates: 2\nkeep: size")
    assert project["ramp"][:2].tolist() == [[0, -1, -2], [1, 0, -1]] and project["size"].tolist() == [7] * 4
    assert project["status"][1:3] == ["ok", "infeasible"] and project["verdict"][1:3] == [
        "checked",
        "unchecked",
    ]
    assert len(project.plan.header.to_solve) > 1 and not project.load(None).kernel.has_cuda


@pytest.mark.parametrize(
    ("arguments", "has_cuda"), [("p, k=2", False), ("p, xp, k=2", True), ("p, xp=np, *, k=2", True)]
)
def test_further_arguments_keep_their_defaults(project, arguments, has_cuda):
    check = "def check(p, out, tolerance=1e-9):\n    return abs(out.y - 2 * p.x) < tolerance\n"
    project.put("k.py", f"{HEAD}def solve({arguments}):\n    return {{'y': k * p.x}}\n{check}")
    project.run(THREE)
    assert project["y"].tolist() == [2, 4, 6] and project["verdict"] == ["checked"] * 3
    assert project.load(None).kernel.has_cuda == has_cuda


def test_a_point_that_raises_names_its_line_and_loses_no_other(project):
    project.put(
        "k.py", HEAD + SOLVE.replace("    return", "    assert (p.x != 2).all(), 'not 2'\n    return")
    )
    project.run(THREE)
    assert project["status"] == ["ok", "error", "ok"]
    assert project["message"][1].endswith("k.py, line 8: AssertionError: not 2")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 2 * p.x", "return a dict of arrays"),
        ("return {}", "solve returns no y"),
        ("return {'y': p.x, 'z': p.x}", "returns 'z', which is not in OUTPUTS"),
        ("return {'y': p.x.sum()}", r"y has the shape \(\) for 3 point\(s\); give it \(3,\)"),
        ("return {'y': p.x[:1]}", r"has the shape \(1,\) for 3"),
        ("return {'y': p.x[:, None]}", r"has the shape \(3, 1\)"),
        ("return {'y': p.x * 1j}", "holds complex128; give real numbers"),
        ("return {'y': [[1], 2, 3]}", "is no array"),
        ("return {'y': p.x, 'status': p.n * 9}", "only the values of verisweep.Status"),
        ("return {'y': p.x}\ndef check(p, out):\n    return True", r"check's result has the shape \(\)"),
        ("return {'y': p.x}\ndef check(p, out):\n    return out.y", "give True or False"),
        ("return {'y': p['x']}", r"line 8: .* write .x in place of \['x'\]"),
        ("return {'y': p.xx}", "there is no 'xx'; did you mean 'x'"),
        ("return {'y': p.x}\ndef check(p, out):\n    return out['y'] > 0", "write .y in place of"),
        ("raise SystemExit(0)", "line 8: SystemExit"),
    ],
)
def test_a_wrong_answer_is_an_error_with_its_cause(project, body, message):
    project.put("k.py", f"{HEAD}def solve(p, xp):\n    {body}\n")
    project.run(THREE)
    assert project["status"] == ["error"] * 3 and re.search(message, project["message"][0])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def solve(:", r"k.py, line 1: not valid Python"),
        ("import missing", r"k.py, line 1: ModuleNotFoundError"),
        ("", "there is no class Parameters"),
        (HEAD, r"there is no function solve\(p, xp\)"),
        (HEAD.replace("n: int = 2", "n: list[int] = []") + SOLVE, "each field of Parameters must be"),
        (HEAD + "def solve(x, n, xp): pass", r"solve\(x, n, xp\) must be solve\(p, xp\)"),
        (KEPLER.replace("Field(0.1", "Field(1.5"), "the default eccentricity = 1.5: must be"),
        (HEAD + SOLVE + "OUTPUTS = ['y']", "there is no OUTPUTS"),
        (HEAD + SOLVE + "OUTPUTS = {'a b': 'c'}", "give a plain name"),
        (HEAD + SOLVE + "OUTPUTS = {'status': 'c'}", "'status', which is reserved"),
        (HEAD + SOLVE + "OUTPUTS = {'y': verisweep.Output('c', dims='time')}", "must be a tuple"),
        (HEAD + SOLVE + "OUTPUTS = {'y': verisweep.Output('c', 'bool')}", "int8 serves for flags"),
        (HEAD + SOLVE + "VERDICT = 'proven'", "did you mean 'proved'"),
        (HEAD + SOLVE + "BATCH_BY = ['m']", "BATCH_BY has 'm'"),
        (HEAD + SOLVE + "SECONDS = -1", "SECONDS must be a number"),
        (HEAD + SOLVE + "def check(out): pass", r"check\(p, out\)"),
    ],
)
def test_a_wrong_file_is_refused_before_any_job(project, source, message):
    project.put("k.py", source)
    with pytest.raises(InputError, match=message):
        project.generate(THREE)
    assert not project.folder.root.exists()


def test_a_kernel_from_an_installed_package(project, monkeypatch, verisweep):
    project.put("site/orbits-1.dist-info/METADATA", "Name: orbits\nVersion: 1\n")
    project.put(
        "site/orbits-1.dist-info/entry_points.txt",
        "[verisweep.kernels]\nkepler = orbits.kepler\n",
    )
    project.put("site/orbits/__init__.py", "")
    project.put("site/orbits/kepler.py", KEPLER)
    monkeypatch.syspath_prepend(project.root / "site")
    assert project.run(STUDY.replace("kepler.py", "kepler")) == 200 and set(project["verdict"]) == {"proved"}
    assert project.run() == 0 and "Where a planet is" in verisweep("kernels")[1]
    assert verisweep("verify", project.folder.root, "--budget=0.1")[0] == 0
    project.put("site/orbits/__init__.py", "# edited")
    assert project.run() == 200
    with pytest.raises(InputError, match="did you mean 'kepler'"):
        project.load("kernel: keplr")
