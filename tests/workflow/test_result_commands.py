"""`verify` and `compare`, which read finished results."""

import re
from pathlib import Path

import h5py
import pytest
from study_texts import LIFE, toys

from verisweep.shipped import EXAMPLES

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
    source = (EXAMPLES[-1] / "kepler.py").read_text() + "\nopen('ran', 'w').close()\n"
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
    source = (EXAMPLES[-1] / "kepler.py").read_text()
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
    assert "is not a result of verisweep" in message()
    with h5py.File("x.h5", "r+") as file:
        file.attrs["format_version"] = 2
    assert "format version 2, and this release reads 1; upgrade" in message()


def test_verify_passes_answers_that_end_in_nan(verisweep, walks):
    code, printed = verisweep("verify", walks, "--inputs=.")
    assert code == 0 and "3 were checked again" in printed, printed


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("status", 0, "fine", "'fine' is not a status"),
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
