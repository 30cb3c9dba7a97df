import json
import re
import subprocess
import sys
from pathlib import Path

import h5py
import jsonschema
import numpy as np
import pytest
import yaml

from verikernels import InputError
from verikernels.backends import gpu_obstacle
from verisweep import open_results
from verisweep.cli import doctor
from verisweep.cli.run import snakemake_arguments
from verisweep.shipped import EXAMPLES, PROFILES
from verisweep.store.locking import lock_folder
from verisweep.study.document import _Loader

ROOT = Path(__file__).parents[2]
HERE = ("study.yaml", "--results", "out")
LIFE = "kernel: lifecycle\nfixed: {n_assets: 20, n_ages: 3, n_income: 2, a_max: 30}\nverify_budget_s: 0\n"
STUDIES = {
    "lifecycle": (
        LIFE + "sweep: [grid: {survival: [0.9, [1, 0.8, 0]], beta: [0.9, 1]}]\nkeep: [moments, policy]",
        "welfare",
    ),
    "lap": (
        "kernel: lap\nsweep: [zip: {n_rows: [3, 9], n_cols: [5, 4]}]\nfixed: {family: uniform}",
        "objective",
    ),
    "knapsack": (
        "kernel: knapsack\nfixed: {family: uncorrelated}\nsweep: [grid: {n_items: [5, 12]}]",
        "profit",
    ),
    "ranlux": ("kernel: ranlux\nsweep: [grid: {count: [10, 30]}]\nfixed: {seed: 1}\nkeep: numbers", "mean"),
    "devs": ("kernel: devs\nfixed: {model: queue, arrivals: 20}\nreplicates: 2", "end_time"),
}


def toys(values):
    return f"kernel: toy\nsweep: [grid: {{x: {[*values]}}}]\n"


def test_help_loads_nothing_heavy():
    code = "import sys; sys.path[:0] = sys.argv[1:]; import verisweep.cli; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, ROOT / "workflow", ROOT / "kernels"], text=True
    )
    assert not {"numpy", "h5py", "pydantic", "snakemake"} & {*loaded.split()}


def test_run_hands_on_its_flags():
    def words(*flags, backend=None):
        return " ".join(snakemake_arguments(Path("/s.yaml"), None, backend, [*flags])[5:])

    assert words("-n") == "-n --cores all --config studies=/s.yaml"
    assert words("-c2", "--config=recompute=all", "-k", backend="cpu") == (
        "-c2 -k --config studies=/s.yaml backend=cpu recompute=all"
    )
    assert words("-C", "a=1", "-j2", "--config", "b=2") == "-j2 --config studies=/s.yaml a=1 b=2"
    assert words("--profile", "slurm") == f"--profile {PROFILES / 'slurm'} --config studies=/s.yaml"


@pytest.mark.parametrize(
    "example", [path.stem for folder in EXAMPLES for path in sorted(folder.glob("*.yaml"))]
)
def test_each_example_starts_a_study_that_the_schema_accepts(verisweep, example):
    assert example in verisweep("new")[1]
    assert verisweep("new", example, "mine/first")[0] == 0
    code, printed = verisweep("plan", "mine/first.yaml", "--backend", "cpu")
    assert code == 0 and re.search(r"stored +0\n", printed) and not Path("results").exists()
    jsonschema.validate(yaml.load(Path("mine/first.yaml").read_text(), _Loader), schema())


def schema():
    return json.loads((ROOT / "config" / "study.schema.json").read_text())


@pytest.mark.parametrize(
    "text",
    [
        "kernel: lifecycle\nfixed: {betta: 1}",
        "kernel: lifecycle\nfixed: {rho: 1}",
        "kernel: lifecycle\nfixed: {survival: [2]}",
        "kernel: lifecycle\nsweep: [grid: {discretization: [tauchen, other]}]",
        "kernel: lifecycle\nsweep: [sobol: {n: 4, ranges: {beta: [1]}}]",
        "kernel: lifecycle\nkeep: [values]",
        "kernel: lap\ntargets: {welfare: 1}",
        "kernel: devs\nfixed: {model: queue, vir: 1}",
        "kernel: ranlux\nsweeps: []",
    ],
)
def test_the_schema_rejects_what_a_run_would(text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.load(text, _Loader), schema())


def test_new_overwrites_nothing(verisweep, project):
    project.put("data/projects.csv", "mine")
    code, printed = verisweep("new", "knapsack_budget")
    assert code and "projects.csv exists" in printed and not Path("knapsack_budget.yaml").exists()
    assert "did you mean 'lap_shifts'" in verisweep("new", "lap_shift")[1]


def test_kernels(verisweep):
    assert re.search(r"lap +\w+.*\nlifecycle", verisweep("kernels")[1])
    printed = verisweep("kernels", "lifecycle")[1]
    assert re.search(r"beta +0.97 +number, ≥ 0 +Discount", printed)
    assert re.search(r"mean_assets +age +keep: moments", printed)
    assert "With model: queue\narrival_rate" in verisweep("kernels", "devs")[1]


def test_plan_and_status_follow_a_study(verisweep, project):
    project.write(toys(range(20)))
    assert verisweep("status", *HERE) == (1, "study.yaml: has not run into out/study\n")
    project.run(toys(range(5)))
    assert verisweep("status", *HERE) == (0, "out/study/results.h5: 5 point(s): 5 ok, 5 reproduced\n")
    project.write(toys(range(25)) + "fixed: {fault: none}")
    printed = verisweep("plan", *HERE, "--backend", "cpu")[1]
    assert re.search(
        r"25 point.*stored +5\n +to compute 20, in 2 shard.*about 8 min of one core", printed, re.S
    )
    project.generate()
    with lock_folder(project.folder, print):
        assert "running (process " in verisweep("status", *HERE)[1]
    project.solve()
    code, printed = verisweep("status", *HERE)
    assert code and "stopped; run it again" in printed and "20 of 20 new point(s) solved, 0 of 2" in printed
    project.run(toys([1]) + "fixed: {fault: raise}")
    code, printed = verisweep("status", *HERE)
    assert code and "error: ZeroDivisionError: on request" in printed


def test_prune_deletes_only_what_is_unused_and_only_when_told(verisweep, project):
    for values in ([1], [2], [3]):
        project.run(toys(values))
    first, second, third = sorted(project.folder.root.glob("shards/*"))
    project.write(toys([1]))
    assert second.stem in verisweep("prune", *HERE)[1] and second.exists()
    with lock_folder(project.folder, print):
        assert "another run" in verisweep("prune", *HERE, "--yes")[1]
    assert "deleted 1 unused shard" in verisweep("prune", *HERE, "--yes")[1]
    assert (first.exists(), second.exists(), third.exists()) == (True, False, True)
    assert "nothing to delete" in verisweep("prune", *HERE)[1]
    assert project.run(toys([1, 3])) == 0 and not project.damage and not project.plan.header.to_verify


@pytest.mark.parametrize("kernel", STUDIES)
def test_verify_passes_an_honest_file_and_finds_an_altered_one(verisweep, project, backend, kernel):
    text, output = STUDIES[kernel]
    project.run(text, backend=backend)
    sent = project.folder.results.rename(project.root / "sent.h5")
    code, printed = verisweep("verify", sent)
    assert code == 0 and re.search(r"\n[24] were solved again on the CPU, and [24] of", printed), printed
    with h5py.File(sent, "r+") as file:
        file[output][1] *= 1.001
    code, printed = verisweep("verify", sent)
    assert code == 1 and "\npoint 1 (id " in printed and "1 point(s) FAIL" in printed, printed


def test_verify_finds_other_parameters_and_flipped_bits(verisweep, project):
    project.run(STUDIES["lifecycle"][0])
    with h5py.File(project.folder.results, "r+") as file:
        file["beta"][0] = 0.91
        offset = file["welfare"].id.get_chunk_info(0).byte_offset
    assert "not those of its identity" in verisweep("verify", project.folder.root, "--budget=0")[1]
    content = bytearray(project.folder.results.read_bytes())
    content[offset] ^= 1
    project.folder.results.write_bytes(content)
    assert "is damaged: welfare cannot be read" in verisweep("verify", project.folder.root)[1]


def test_verify_runs_a_studys_code_only_from_the_folder_named(verisweep, project):
    source = (EXAMPLES[1] / "kepler.py").read_text() + "\nopen('ran', 'w').close()\n"
    project.put("kepler.py", source)
    project.run("kernel: kepler.py")
    Path("ran").unlink()
    code, printed = verisweep("verify", project.folder.root)
    assert code and "--inputs DIR" in printed
    project.put("other/kepler.py", source + "# edited")
    assert (
        "is not the file that the study read" in verisweep("verify", project.folder.root, "--inputs=other")[1]
    )
    assert not Path("ran").exists() and verisweep("verify", project.folder.root, "--inputs=.")[0] == 0


def test_compare(verisweep, project):
    project.run(LIFE + "sweep: [grid: {beta: [0.9, 0.95], w: [9, 20]}]\nkeep: value")
    first = project.folder.results.rename(project.root / "first.h5")
    project.run(LIFE + "sweep: [grid: {w: [20, 9, 3], beta: [0.95]}]\nkeep: [value, policy]")
    code, printed = verisweep("compare", first, project.folder.root)
    assert code == 0 and "2 point(s) in common, of 4 in the first and 3" in printed
    assert "only in the second: policy" in printed
    with h5py.File(first, "r+") as file:
        file["value"][2, 1, 1, 1] += 1e-6
        file["error_bound"][2] = 1e-11
    code, printed = verisweep("compare", first, project.folder.root)
    assert code and re.search(r"value differs at 1 point\(s\), by up to 1e-06: see point 2 .*w=9", printed)
    assert verisweep("compare", first, project.folder.root, "--atol=1e-5")[0] == 0
    project.run(toys([1]))
    assert verisweep("compare", first, project.folder.root)[0] == 1


def test_compare_matches_an_edited_kernel_by_parameters(verisweep, project):
    source = (EXAMPLES[1] / "kepler.py").read_text()
    for name, steps in (("a.h5", "60"), ("b.h5", "2")):
        project.put("kepler.py", source.replace("60", steps))
        project.run("kernel: kepler.py\nsweep: [grid: {eccentricity: [0, 0.5]}]")
        project.folder.results.rename(name)
    code, printed = verisweep("compare", "a.h5", "b.h5")
    assert code and "matching by parameters" in printed and "anomaly differs at 1 point(s)" in printed


@pytest.mark.parametrize("command", [("verify",), ("compare", "x.h5")], ids=lambda command: command[0])
def test_a_file_that_is_no_result(verisweep, project, command):
    def message():
        code, printed = verisweep(*command, "x.h5")
        assert code == 1 and printed.count("\n") == 0
        return printed

    assert "there is no file x.h5" in message()
    project.put("x.h5", "a,b\n")
    assert "is not an HDF5 file" in message()
    project.run(toys([1]))
    project.put("x.h5", project.folder.results.read_bytes()[:3000])
    assert "is cut off or damaged" in message()
    project.put("x.h5", next(project.folder.root.glob("shards/*")).read_bytes())
    assert "is no result of verisweep" in message()
    with h5py.File("x.h5", "r+") as file:
        file.attrs["format_version"] = 2
    assert "format version 2, and this release reads 1; upgrade" in message()


def test_doctor(verisweep, monkeypatch):
    code, printed = verisweep("doctor")
    assert (code, (gpu_obstacle() or "uses the GPU") in printed) == (bool(gpu_obstacle()), True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "extra [cuda12]" in doctor._remedy(12, [])
    assert doctor._remedy(12, ["cupy-cuda13x"]).startswith("Uninstall cupy-cuda13x")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "unset it" in doctor._remedy(13, ["cupy-cuda12x"])


def test_open_results_unstacks_the_sweep(project):
    sweep = "sweep:\n- grid: {x: [3, 1, 2]}\n- zip: {length: [1, 2], fault: [none, limit]}\n"
    sweep += "replicates: 2\nkeep: ramp\n"
    project.run("kernel: toy\n" + sweep)
    with open_results(project.folder.root) as results:
        assert results.ramp.dims == ("x", "length_fault", "replicate", "rung")
        assert (
            results.x.values.tolist() == [3, 1, 2] and results.square.sel(x=2).values.tolist() == [[4, 4]] * 2
        )
        assert results.fault.values.tolist() == ["none", "limit"]
        assert results.status.sel(x=1, replicate=1).values.tolist() == ["ok", "limit"]
        assert (
            results.point.values.ravel().tolist() == [*range(12)]
            and results.square.description == "x times x"
        )
    project.run("kernel: toy\nwhere: x > length\n" + sweep)
    with open_results(project.folder.results) as results:
        np.testing.assert_array_equal(results.square[..., 0], [[9, 9], [4, np.nan]])
        assert results.point[1, 1, 0] == -1
    with open_results(project.folder.results, unstack=False) as results:
        assert results.square.dims == ("point",)


def test_open_results_with_profiles_absent_values_and_repeats(project):
    project.run(
        LIFE + "sweep: [grid: {survival: [[1, 0.9, 0], 0.5], cash_floor: [null, 1, 1]}]\nkeep: moments"
    )
    with open_results(project.folder.root) as results:
        assert results.mean_assets.sizes == {"survival_index": 2, "cash_floor": 2, "age": 3}
        assert results.survival[1].values.tolist() == [0.5] * 3
        assert results.welfare.sel(cash_floor=1).values.tolist() == project["welfare"][[1, 4]].tolist()


WALKS = """import numpy as np
from pydantic import BaseModel
from verisweep import Output
class Parameters(BaseModel):
    n: int = 2
    seed: int = 0
OUTPUTS = {"path": Output("Ends in NaN", dims=("step",)), "next": Output("The next seed", "int64")}
BATCH_BY = "n"
def solve(p):
    return {"path": np.tile([*range(p.n[0] - 1), np.nan], (len(p.n), 1)), "next": p.seed + 1}
def check(p, out):
    return out.path.shape[1] == p.n
"""


@pytest.fixture
def walks(project):
    """Three points of a 2 x 2 grid, by a kernel behind a link."""
    (project.root / "k.py").symlink_to(project.put("lib/walks.py", WALKS))
    project.run(f"kernel: k.py\nsweep: [grid: {{n: [2, 4], seed: [1, {2**60}]}}]\nwhere: n < 4 or seed > 1")
    return project.folder.results


def test_verify_passes_answers_that_end_in_nan(verisweep, walks):
    code, printed = verisweep("verify", walks, "--inputs=.")
    assert code == 0 and "3 were checked again" in printed, printed


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("status", 0, "fine", "'fine' is no status"),
        ("verdict", 0, "proved", "solved again it is checked, not proved"),
        ("path", (0, 3), 7, "1 point(s) FAIL"),
        ("next", None, None, "it lacks next"),
        ("message", None, None, "it has no message"),
        ("next", None, [1], "next has 1 rows for 3 point(s)"),
    ],
)
def test_verify_finds_other_alterations(verisweep, walks, name, place, value, message):
    walks = walks.rename("sent.h5")
    with h5py.File(walks, "r+") as file:
        if place is not None:
            file[name][place] = value
        else:
            del file[name]
            file.update({name: value} if value else {})
    code, printed = verisweep("verify", walks, "--inputs=.")
    assert code == 1 and message in printed, printed


def test_open_results_rounds_no_integer_and_opens_a_file_that_is_open(walks):
    with h5py.File(walks), open_results(walks) as first, open_results(walks) as second:
        assert first["next"].values.tolist() == [[2, 2**60 + 1], [-(2**63), 2**60 + 1]]
        assert first["next"].attrs["_FillValue"] == -(2**63)
        np.testing.assert_array_equal(second.rechecked, [[1, 1], [np.nan, 1]])


def test_compare_matches_the_points_of_one_edited_file(verisweep, project):
    project.put("a.csv", "1,2\n3,5\n")
    for name, costs in (("a.h5", "1,9\n9,1\n"), ("b.h5", "2,9\n9,1\n")):
        project.put("b.csv", costs)
        project.run("kernel: lap\nsweep: [grid: {file: [a.csv, b.csv]}]\nverify_budget_s: 0")
        project.folder.results.rename(name)
    code, printed = verisweep("compare", "a.h5", "b.h5")
    assert (
        code
        and "2 point(s) in common" in printed
        and "\nobjective differs at 1 point(s), by up to 1:" in printed
    )
    project.run(toys([1]))
    assert "different kernels, lap and toy" in verisweep("compare", "a.h5", project.folder.root)[1]


def test_run_wants_its_study_first(verisweep):
    assert verisweep("run", "--cores", "1", "s.yaml") == (
        1,
        "Error: there is no file or folder 1; name the study before Snakemake's flags",
    )


AIMED = toys(range(25)) + "fixed: {length: 2}\ntargets: {square: 9, ramp: {at: 1, value: 4, weight: 2}}"


@pytest.mark.parametrize(
    ("name", "value"),
    [("square", 1e-15), ("steps", 7), ("ramp", 0.5), ("verdict", "proved"), ("message", "a")],
)
def test_verify_compares_every_point_with_its_shard(verisweep, project, name, value):
    project.run(toys([3, 20]) + "fixed: {length: 2}\nkeep: ramp")
    project.run(toys([*range(24, -1, -1), 3]) + "fixed: {length: 2}\nkeep: ramp")
    code, printed = verisweep("verify", project.folder.root, "--budget=0")
    assert "26 point(s) were compared with the shards" in printed and "FAIL" not in printed, printed
    with h5py.File(project.folder.results, "r+") as file:
        file[name][24] = value
    code, printed = verisweep("verify", project.folder.root, "--budget=0")
    assert code and f"x=0.0): its shard has another {name}\n1 point(s) FAIL" in printed, printed


@pytest.mark.parametrize("kernel", STUDIES)
def test_verify_passes_honest_results_beside_their_shards(verisweep, project, kernel):
    project.run(STUDIES[kernel][0])
    code, printed = verisweep("verify", project.folder.root)
    assert code == 0 and re.search(r"\n[24] point\(s\) were compared", printed), printed


def test_verify_passes_padding_and_failures_and_a_later_check(verisweep, project):
    text = (
        "kernel: toy\nsweep: [zip: {length: [1, 3, 2, 2], fault: [none, limit, raise, failed]}]\nkeep: ramp\n"
    )
    project.run(text + "verify_budget_s: 0")
    earlier = project.folder.results.rename(project.folder.root / "earlier.h5")
    project.run(text + "verify_budget_s: 1000")
    for results in (earlier, project.folder.results):
        printed = verisweep("verify", results, "--budget=0")[1]
        assert "4 point(s) were compared" in printed and "FAIL" not in printed, printed


def test_verify_says_when_a_shard_is_another_or_gone(verisweep, project):
    project.run(toys([1]))
    (shard,) = project.folder.root.glob("shards/*")
    shard.write_bytes(b"other")
    code, printed = verisweep("verify", project.folder.root)
    assert code and "is damaged, or of another run" in printed
    shard.unlink()
    code, printed = verisweep("verify", project.folder.root, "--budget=1000")
    assert code == 0 and "Its shards are not beside it" in printed


def test_verify_computes_the_distances_and_the_best_point_again(verisweep, project):
    project.run(AIMED)
    sent = project.folder.results.rename(project.root / "sent.h5")
    assert "FAIL" not in verisweep("verify", sent, "--budget=0")[1]
    with h5py.File(sent, "r+") as file:
        file["distance"][20] *= 1.0001
        file.attrs["best_point"] = 4
    printed = verisweep("verify", sent, "--budget=0")[1]
    assert "x=20.0): its distance is not" in printed and "x=3.0): it has the least distance" in printed
    with h5py.File(sent, "r+") as file:
        del file["targets/at"]
    assert "is damaged: it has no targets/at" in verisweep("verify", sent)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run study.yaml other.yaml -n", "other.yaml is a second study"),
        ("run study.yaml recompute=all", "write --config recompute=all"),
        ("run out/study", "takes the study file, such as study.yaml"),
        ("status out/study/results.h5", "takes the study file, such as study.yaml"),
        ("prune out/study", "takes the study file"),
        ("verify study.yaml", "is a study; name its results, such as results/study"),
        ("compare out out", "name one, such as out/study"),
    ],
)
def test_one_kind_of_argument_for_another(verisweep, project, monkeypatch, arguments, message):
    monkeypatch.delattr("os.execv")
    project.put("out/study/results.h5", "")
    project.write(toys([1]))
    code, printed = verisweep(*arguments.split())
    assert code == 1 and message in printed, printed


def test_the_examples_are_listed_in_whole_sentences(verisweep):
    assert {line[-1] for line in verisweep("new")[1].splitlines()} <= {".", "?"}


def test_open_results_finds_the_home_folder(project, monkeypatch):
    project.run(toys([3]))
    monkeypatch.setenv("HOME", str(project.root))
    with open_results("~/out/study") as results:
        assert results.square.values.tolist() == [9]
    with pytest.raises(InputError, match="path is of type NoneType"):
        open_results(None)
