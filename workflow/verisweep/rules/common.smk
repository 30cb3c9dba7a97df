import sys
from functools import wraps
from pathlib import Path

from verikernels.errors import BackendError, InputError
from verisweep.session import Run, Session
from verisweep.store.files import StoreError


def briefly(function):
    """End the run with an error's own few lines, where Snakemake would add a traceback."""

    @wraps(function)
    def guarded(*arguments):
        try:
            return function(*arguments)
        except (InputError, BackendError, StoreError, OSError) as error:
            sys.exit(f"Error: {error}")

    return guarded


def describe_run():
    methods = {method.name for method in workflow.deployment_settings.deployment_method}
    dag = workflow.dag_settings
    return Run(
        solves_here=workflow.local_exec and not workflow.dryrun,
        conda_files=list(ENVIRONMENTS.glob("*.yaml")) if "CONDA" in methods else [],
        forces_solving=dag.forceall or bool({"generate", "solve"} & set(dag.forcerun)),
        say=logger.info,
    )


SESSION = briefly(Session)(config, describe_run)
FOLDER = SESSION.folder("{study}")
ENVIRONMENTS = Path(workflow.basedir, "envs")
SMALL_STUDY_S = 2


wildcard_constraints:
    study=r"[^/]+",
    plan=r"\d+-(cpu|cuda)-[0-9a-f]+",
    shard=r"\d+-(cpu|cuda)-[0-9a-f]+-\d+",
    index=r"\d+",


def log_file(name):
    return FOLDER.root / "logs" / f"{name}.log"


# Snakemake reruns a job whose params changed, and would delete a finished shard to do so. It exempts
# functions that take `output`, so these do.
def command(wildcards, output):
    return SESSION.command()


def generate_arguments(wildcards, output):
    return SESSION.generate_arguments(wildcards.study)


def backend_of(plan):
    return plan.split("-")[1]


def usable_threads(wildcards, output=None):
    return workflow.cores if backend_of(wildcards.plan) == "cpu" else 1


@briefly
def reserved_threads(wildcards):
    """A small study's time goes into starting and compiling, on one core, so others may run beside it."""
    is_small = workflow.local_exec and SESSION.plan(wildcards.study).solve_s < SMALL_STUDY_S
    return 1 if is_small else usable_threads(wildcards)


def solve_environment(wildcards):
    return str(ENVIRONMENTS / f"{backend_of(wildcards.plan)}.yaml")


def new_shard(wildcards):
    """A shard of an earlier plan is no input, which keeps that plan's jobs out of the DAG."""
    if not wildcards.shard.startswith(wildcards.plan):
        return []
    return ancient(str(SESSION.folder(wildcards.study).manifest(wildcards.shard)))


@briefly
def plan_of(wildcards):
    return str(SESSION.folder(wildcards.study).plan(SESSION.plan(wildcards.study).name))


@briefly
def checks_of(wildcards):
    return SESSION.checks(wildcards.study)


@briefly
def all_results(wildcards):
    return [str(SESSION.folder(study).results) for study in SESSION.studies]


@briefly
def all_plans(wildcards):
    return [str(SESSION.folder(study).plan(SESSION.plan(study).name)) for study in SESSION.studies]


@briefly
def everything(wildcards):
    summaries = [str(SESSION.folder(study).summary) for study in SESSION.studies]
    return [SESSION.conclusion(), *all_results(wildcards), *summaries]
