"""What `verisweep doctor` makes of a node that sees other files than the login node."""

import shutil
from dataclasses import replace

import pytest

from verisweep.snakemake.node_check import differences, read_view, write_view


@pytest.fixture
def look(project):
    project.put("costs.csv", "1,2\n3,4\n")
    project.write("kernel: lap\nfixed: {file: costs.csv}")

    def view_of(job):
        write_view(path := project.root / "check" / f"{job}.json", project.root / "out", project.study, "cpu")
        return read_view(path)

    return view_of


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda project: shutil.rmtree(project.root / "out"), "put the results on a shared disk"),
        (lambda project: project.study.unlink(), "does not see"),
        (lambda project: project.put("costs.csv", "1,2\n3,5\n"), "a file that it names differs"),
        (lambda project: (project.root / "costs.csv").unlink(), "costs.csv"),
    ],
)
def test_other_files_are_named(project, look, change, fault):
    login = look("login")
    assert not differences(login, look("verify"))
    change(project)
    (found,) = differences(login, look("solve"))
    assert fault in found


def test_other_libraries_are_named(look):
    login = look("login")
    (found,) = differences(login, replace(login, versions=login.versions | {"numpy": "1.0"}))
    assert found.startswith("Its numpy is 1.0, not 2.")
