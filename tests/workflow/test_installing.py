"""verisweep away from its checkout: installed, in another workflow, and with conda."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

ROOT = Path(__file__).parents[2]
TINY = {
    "lifecycle": "fixed: {n_assets: 20, n_ages: 3}",
    "lap": "fixed: {family: uniform, n_rows: 5}",
    "knapsack": "fixed: {family: uncorrelated, n_items: 9}",
    "ranlux": "fixed: {count: 100}",
    "devs": "fixed: {model: queue, arrivals: 20}",
}


def call(*command, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def verdicts(path):
    with h5py.File(path) as file:
        return {*file["verdict"].asstr()}


@pytest.mark.install
def test_the_wheel_runs_each_kernel_in_a_clean_environment(tmp_path):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", "clean", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "clean/bin/python", "install", "--quiet"]
    call(*pip, "--constraint", ROOT / "envs" / "cpu.txt", wheel, cwd=tmp_path)
    verisweep, work = tmp_path / "clean/bin/verisweep", tmp_path / "work"
    (work / "studies").mkdir(parents=True)
    for kernel, fixed in TINY.items():
        (work / "studies" / f"{kernel}.yaml").write_text(f"kernel: {kernel}\n{fixed}\n")
    call(verisweep, "new", "own_kernel", "studies", cwd=work)
    output = call(verisweep, "run", "studies", "--backend", "cpu", "--printshellcmds", cwd=work)
    assert str(ROOT) not in output
    for study in (*TINY, "own_kernel"):
        assert verdicts(work / "results" / study / "results.h5") <= {"proved", "reproduced"}
        assert (work / "results" / study / "report.html").stat().st_size
    (package,) = tmp_path.glob("clean/lib/*/site-packages/verikernels")
    sources = [
        {path.relative_to(top) for path in top.rglob("*.cu*")}
        for top in (package, ROOT / "kernels/verikernels")
    ]
    assert sources[0] == sources[1]
    assert "gpu=1" in call(
        verisweep, "run", "studies/lap.yaml", "--profile", "slurm", "-n", "--results", "other", cwd=work
    )


def test_another_workflow_depends_on_a_study(project, toy):
    (rules,) = re.findall(r"(?s)```snakemake\n(.*?)```", (ROOT / "config" / "README.md").read_text("utf-8"))
    project.put("Snakefile", rules.replace("column -t -s,", "cat") + "\n\nrule solve:\n    shell: 'false'\n")
    path = os.pathsep.join([str(ROOT / "workflow"), str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "")])
    for x in (3, 4):
        project.put("studies/prices.yaml", toy.study + f"sweep: [grid: {{x: [1, {x}]}}]")
        # Without its records Snakemake goes by file times alone.
        shutil.rmtree(project.root / ".snakemake", ignore_errors=True)
        call(sys.executable, "-m", "snakemake", "--cores", "1", cwd=project.root, PYTHONPATH=path)
        assert f"{x}.0,{x * x}.0" in (project.root / "table.txt").read_text()
    assert toy.solved() == [1, 3, 1, 4]


@pytest.mark.install
@pytest.mark.skipif(not shutil.which("conda"), reason="needs conda")
def test_the_cpu_environment_runs_and_the_cuda_one_resolves(project, tmp_path):
    # Snakemake cannot activate an environment whose path has an apostrophe, as the project's has.
    flags = ("--sdm", "conda", "--conda-prefix", tmp_path / "conda")
    run = project.snakemake(f"kernel: lifecycle\n{TINY['lifecycle']}", *flags)
    assert run.returncode == 0 and "Activating conda environment" in run.stdout, run.stdout
    assert project["verdict"] == ["proved"]
    resolve = [
        "conda",
        "env",
        "create",
        "--dry-run",
        "--prefix",
        "cuda",
        "--file",
        ROOT / "envs" / "cuda.yaml",
    ]
    assert "cupy" in call(*resolve, cwd=project.root, CONDA_OVERRIDE_CUDA="13.0")
