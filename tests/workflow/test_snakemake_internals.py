"""What snakemake/internals assumes of Snakemake. If one of these fails, Snakemake has changed it."""

import json
import os
import subprocess
import sys

SNAKEFILE = """
import json, os, threading
from verisweep.snakemake.internals import Invocation, is_worth_showing, leave_promptly

RUN = Invocation(workflow)
NAMES = ("is_main_process", "is_local", "executes", "uses_conda", "forces_solving", "cluster_retries")
NAMES += ("deploys_software", "cores", "uses_slurm")
records = []
logger.addFilter(lambda record: records.append(record) or True)


def facts(wildcards):
    RUN.limit_resource("turns", 3)
    found = {name: getattr(RUN, name) for name in NAMES} | RUN.with_typed_paths(config, {"path"})
    print("FACTS", json.dumps(found | {"turns": workflow.global_resources["turns"].value}), flush=True)
    if not RUN.is_local:
        print("SOLVE", RUN.solve_threads(4), RUN.solve_minutes(""), flush=True)
        # Before any job is submitted.
        os._exit(0)
    return "made"


onsuccess:
    mine = threading.Timer(600, print)
    mine.daemon = True
    mine.start()
    leave_promptly()
    timers = [one for one in threading.enumerate() if isinstance(one, threading.Timer)]
    print("LEFT", [one for one in timers if not one.finished.is_set()] == [mine])
    print("HIDDEN", sum(not is_worth_showing(record) for record in records))


rule collect:
    input:
        facts,
    output:
        "results.h5",


rule solve:
    output:
        "made",
    shell:
        "echo new > results.h5; touch made"
"""


def snakemake(folder, *flags):
    (folder / "Snakefile").write_text(SNAKEFILE)
    command = [sys.executable, "-m", "snakemake", "--cores=1", *flags, "--config", "path=a #1"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(line.split(" ", 1) for line in done.stdout.splitlines() if line[:4].isupper() and " " in line)


USUAL = {"is_main_process": True, "is_local": True, "executes": True, "uses_conda": False}
USUAL |= {"forces_solving": False, "cluster_retries": 0, "path": "a #1", "turns": 3}
USUAL |= {"deploys_software": False, "cores": 1, "uses_slurm": False}


def test_a_run(tmp_path):
    printed = snakemake(tmp_path)
    assert json.loads(printed["FACTS"]) == USUAL
    assert (printed["LEFT"], printed["HIDDEN"]) == ("True", "1")
    # A rule without a command does not delete its outputs.
    assert (tmp_path / "results.h5").read_text() == "new\n"


def test_a_dry_run(tmp_path):
    printed = snakemake(tmp_path, "-n", "--forcerun", "solve", "--resources", "turns=1")
    assert json.loads(printed["FACTS"]) == USUAL | {"executes": False, "forces_solving": True, "turns": 1}


def test_a_run_on_a_cluster(tmp_path):
    sizes = ["--set-threads", "solve=7", "--resources", "runtime=9"]
    printed = snakemake(tmp_path, "--executor=slurm", *sizes, "--jobs=1", "--retries=2")
    assert printed["SOLVE"] == "7 9"
    assert json.loads(printed["FACTS"]) == USUAL | {
        "is_local": False,
        "cluster_retries": 2,
        "uses_slurm": True,
    }
