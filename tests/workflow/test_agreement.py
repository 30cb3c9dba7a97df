"""`verify` and `compare` notice a change of any magnitude, and a study that is not the file's."""

import shutil

import h5py
import numpy as np
import pytest
from study_texts import LIFE

from verisweep.engine.agreement import differing_outputs


@pytest.mark.parametrize("seed", range(20))
def test_agreement_does_not_depend_on_units(seed):
    rng = np.random.default_rng(seed)
    unit = 10.0 ** rng.integers(-200, 200)
    expected = {
        "one": np.float64(unit),
        "many": unit * np.array([1, rng.uniform(1e-9, 1e-7), 0, np.nan, -np.inf]),
    }
    noisy = {"one": unit * (1 + 1e-14), "many": expected["many"] + unit * rng.normal(0, 1e-15, 5)}
    assert differing_outputs(noisy, expected) == []
    assert differing_outputs(noisy | {"one": unit * 1.0001}, expected) == ["one"]
    for place, value in enumerate([np.inf, 0, unit * 1e-9, 0, np.inf]):
        altered = expected["many"].copy()
        altered[place] = value
        assert differing_outputs(noisy | {"many": altered}, expected) == ["many"]


def test_integers_and_shapes_must_be_equal():
    expected = {"seed": np.uint64(2**64 - 1), "row": np.zeros(2), "none": np.zeros(0)}
    found = {"seed": np.uint64(2**64 - 2), "row": np.zeros(1), "none": np.zeros(0)}
    assert differing_outputs(found, expected, atol=5) == ["seed", "row"]


def test_a_tiny_output_beside_large_ones(project, verisweep):
    project.run("kernel: toy\nsweep: [grid: {x: [1e-10, 1]}]")
    sent = shutil.copy(project.folder.results, "sent.h5")
    with h5py.File(sent, "r+") as file:
        file["square"][0] *= 1.001
    code, printed = verisweep("verify", sent, "--budget=1000")
    assert code and "x=1e-10): solved again it has another square\n1 point(s) FAIL" in printed, printed
    assert "square differs at 1 point(s)" in verisweep("compare", sent, project.folder.root)[1]
    assert verisweep("compare", sent, project.folder.root, "--atol=1e-12")[0] == 0


STUDY = """kernel: toy
fixed: {seed: 3}
sweep:
- grid: {x: [1, 2, 3]}
- table: t.csv
replicates: 2
derived: {cap: length + 1}
where: x < 3 or length > 1
targets: {square: 4}
keep: ramp
"""
# With each, whether it shows without the study's files.
REWRITES = [
    ("seed: 3", "seed: 4", True),
    ("seed: 3", "flag: true", True),
    ("[1, 2, 3]", "[1, 2, 4]", True),
    ("replicates: 2", "replicates: 1", True),
    ("square: 4", "square: 5", True),
    ("square: 4", "square: {value: 4, weight: 2}", True),
    ("targets: {square: 4}", "", True),
    ("keep: ramp", "", True),
    ("[1, 2, 3]", "[2, 1, 3]", False),
    ("fixed: {seed: 3}", "", False),
    ("length + 1", "length + 2", False),
    ("x < 3", "x < 2", False),
]


def altered(project, **attributes):
    sent = shutil.copy(project.folder.results, project.root / "sent.h5")
    with h5py.File(sent, "r+") as file:
        file.attrs.update(attributes)
    return sent


def test_verify_fails_a_rewritten_study(project, verisweep):
    project.put("t.csv", "length\n1\n2\n")
    project.run(STUDY)
    code, printed = verisweep("verify", altered(project), "--inputs=.", "--budget=1000")
    assert code == 0 and "Not checked" not in printed, printed
    code, printed = verisweep("verify", altered(project), "--budget=1000")
    assert code == 0 and "Not checked: the study's tables" in printed, printed
    for old, new, shows_alone in REWRITES:
        sent = altered(project, study=STUDY.replace(old, new))
        for flags in [["--inputs=."], []] if shows_alone else [["--inputs=."]]:
            code, printed = verisweep("verify", sent, "--budget=1000", *flags)
            assert code and "\nFault: " in printed and "The file FAILS" in printed, (new, printed)


def test_verify_fails_other_attributes(project, verisweep):
    project.run("kernel: toy\nsweep: [grid: {x: [1, 2], seed: [1, 2]}]")
    changes = [("kernel", "lap"), ("varying", "x"), ("varying", "x seed length"), ("axes", "x,seed")]
    for name, value in [*changes, ("parameters", "x seed")]:
        code, printed = verisweep("verify", altered(project, **{name: value}), "--budget=1000")
        assert code and "\nFault: " in printed, (name, printed)
    assert "newer revision of toy" in verisweep("verify", altered(project, kernel_revision=2))[1]
    with h5py.File(sent := altered(project), "r+") as file:
        file["square"].attrs["varies"] = "Right answers may differ in this"
    assert "Fault: square is marked" in verisweep("verify", sent)[1]
    with h5py.File(project.folder.results, "r+") as file:
        file.attrs["study"] += "\n# Agreed beforehand"
    assert "Fault: its study is not the text in its plan" in verisweep("verify", project.folder.root)[1]


def test_verify_checks_a_study_without_running_its_kernel(walks, project, verisweep):
    code, printed = verisweep("verify", altered(project))
    assert code and "Fault" not in printed and "Not checked: " in printed, printed
    sent = altered(project, study=project.study.read_text().replace("[2, 4]", "[2, 5]"))
    assert "Fault: its study gives other values of n" in verisweep("verify", sent)[1]


def test_verify_reads_profiles_and_targets_from_their_files(project, verisweep):
    project.put("life.csv", "age,women,men\n0,0.99,0.9\n1,0.9,0.8\n2,0,0\n")
    project.put("aims.csv", "welfare\n-1\n")
    project.run(LIFE + "sweep: [grid: {survival: ['life.csv:women', 0.5]}]\ntargets: aims.csv")
    code, printed = verisweep("verify", altered(project))
    assert code == 0 and "Not checked: the targets" in printed, printed
    code, printed = verisweep("verify", altered(project), "--inputs=.")
    assert code == 0 and "Not checked" not in printed, printed
    sent = altered(project, study=project.study.read_text().replace("women", "men"))
    assert "Fault: its study gives point 0 another identity" in verisweep("verify", sent, "--inputs=.")[1]
    with h5py.File(sent := altered(project), "r+") as file:
        file["inputs/sha256"][1] = "0" * 64
    assert "aims.csv is not the file that the study read" in verisweep("verify", sent, "--inputs=.")[1]


def test_verify_passes_a_pattern_that_has_gained_a_file(project, verisweep):
    for name in ("a", "b"):
        project.put(f"data/{name}.txt", name)
    project.run("kernel: toy\nsweep: [grid: {file: {glob: data/*.txt}}]")
    project.put("data/c.txt", "c")
    code, printed = verisweep("verify", project.folder.root, "--inputs=.", "--budget=1000")
    assert code == 0, printed
