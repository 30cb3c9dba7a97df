import sys
from functools import wraps

from snakemake.cli import parse_config

from verikernels.errors import BackendError, InputError
from verisweep.snakemake.resources import solve_request, verify_request
from verisweep.snakemake.session import Run, Session
from verisweep.shipped import ENVIRONMENTS
from verisweep.store.files import StoreError, backend_of


def briefly(function):
    """End the run with an error's own few lines, where Snakemake would add a traceback."""

    @wraps(function)
    def guarded(*arguments):
        try:
            return function(*arguments)
        except (InputError, BackendError, StoreError, OSError) as error:
            sys.exit(f"Error: {error}")

    return guarded


def is_local():
    """A cluster job parses these rules too, and runs its one job locally."""
    return workflow.is_main_process and (workflow.execution_settings is None or workflow.local_exec)


def describe_run():
    methods = {method.name for method in workflow.deployment_settings.deployment_method}
    dag = workflow.dag_settings
    return Run(
        executes=workflow.execution_settings is not None and not workflow.dryrun,
        is_local=is_local(),
        conda_files=list(ENVIRONMENTS.glob("*.yaml")) if "CONDA" in methods else [],
        forces_solving=dag.forceall
        or any(str(rule).endswith(("generate", "solve")) for rule in dag.forcerun),
        retries=0 if is_local() else workflow.execution_settings.retries,
        say=logger.info,
        await_probe=lambda study, probe: checkpoints.probe.get(study=study, plan=probe),
    )


def with_typed_paths(config):
    """Snakemake reads each --config value as YAML, in which " #" starts a comment and 1.10 is a number."""
    typed = dict(entry.partition("=")[::2] for entry in workflow.config_settings.config_args or ())
    paths = {}
    for key in {"studies", "results"} & typed.keys() & config.keys():
        # A module's settings may come from elsewhere.
        if typed[key] and parse_config([f"{key}={typed[key]}"])[key] == config[key]:
            is_quoted = typed[key][0] == typed[key][-1] and typed[key][0] in "'\""
            paths[key] = typed[key][1:-1] if is_quoted else typed[key]
    return {**config, **paths}


def is_worth_showing(record):
    """`gather` puts the outputs of `collect` in place, and Snakemake would warn that they are there."""
    return not ("were not present when the DAG" in str(record.msg) and "results.h5" in str(record.msg))


logger.addFilter(is_worth_showing)
SESSION = briefly(Session)(with_typed_paths(config), describe_run)
FOLDER = SESSION.folder("{study}")
SMALL_STUDY_S = 2
CLUSTER_THREADS = {"cpu": 4, "cuda": 2}
MOST_VERIFY_THREADS = 8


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
    return SESSION.command(beside_run=is_local())


def local_command(wildcards, output):
    return SESSION.command(beside_run=True)


def usable_threads(wildcards, output, threads):
    return workflow.cores if is_small(wildcards) and backend_of(wildcards.plan) == "cpu" else threads


def header_of(wildcards):
    return SESSION.header(wildcards.study, wildcards.plan)


@briefly
def is_small(wildcards):
    """A small study's time goes into starting and compiling, on one core, so others may run beside it."""
    return is_local() and sum(size.solve_s for size in header_of(wildcards).to_solve.values()) < SMALL_STUDY_S


def solve_threads(wildcards):
    if not is_local():
        return CLUSTER_THREADS[backend_of(wildcards.plan)]
    return workflow.cores if backend_of(wildcards.plan) == "cpu" and not is_small(wildcards) else 1


def verify_threads(wildcards):
    """Where a GPU solves, the cores are free to shorten the wait for the last shard's sample."""
    is_beside_gpu = is_local() and backend_of(wildcards.plan) == "cuda"
    return min(MOST_VERIFY_THREADS, max(workflow.cores // 2, 1)) if is_beside_gpu else 1


def gpu_turns(wildcards):
    """Each local GPU has one job that solves, and one that is starting up and then waits for its lock."""
    if not is_local() or backend_of(wildcards.plan) == "cpu":
        return None
    n_devices = SESSION.options.n_devices
    if "gpu_turns" not in workflow.global_resources:
        workflow.register_resource("gpu_turns", max(n_devices, min(2 * n_devices, workflow.cores - 1)))
    return 1


# A job that has reached its node asks for nothing, and must not plan.
def solve_resource(name):
    def requested(wildcards, threads, attempt):
        if not workflow.is_main_process:
            return 0
        shard = f"{wildcards.plan}-{wildcards.get('index', '000')}"
        return solve_request(header_of(wildcards), shard, threads, attempt)[name]

    return requested


def verify_resource(name):
    def requested(wildcards, attempt):
        if not workflow.is_main_process:
            return 0
        return verify_request(header_of(wildcards), wildcards.shard, attempt)[name]

    return requested


def by_backend(cuda, cpu=None):
    return lambda wildcards: cuda if backend_of(wildcards.plan) == "cuda" else cpu or None


def site_resources(solves):
    """Only those that are set, so that Snakemake's --default-resources can give the others."""
    settings = SESSION.settings
    found = {"slurm_account": settings.slurm_account, "slurm_partition": settings.slurm_partition}
    if solves and settings.slurm_gpu_partition:
        found["slurm_partition"] = by_backend(settings.slurm_gpu_partition, settings.slurm_partition)
    if solves:
        found |= {"gres": by_backend(settings.slurm_gres)} if settings.slurm_gres else {"gpu": by_backend(1)}
    return {name: value for name, value in found.items() if value}


def solve_environment(wildcards):
    return str(ENVIRONMENTS / f"{backend_of(wildcards.plan)}.yaml")


def new_shard(wildcards):
    """A shard of an earlier plan is no input, which keeps that plan's jobs out of the DAG."""
    if not wildcards.shard.startswith(wildcards.plan):
        return []
    return ancient(str(SESSION.folder(wildcards.study).manifest(wildcards.shard)))


@briefly
def collect_inputs(wildcards):
    return SESSION.collect_inputs(wildcards.study)


@briefly
def checks_of(wildcards):
    return SESSION.checks(wildcards.study)


@briefly
def all_results(wildcards):
    return [str(SESSION.folder(study).results) for study in SESSION.studies]


@briefly
def all_reports(wildcards):
    return [str(SESSION.folder(study).report) for study in SESSION.studies]


@briefly
def all_plans(wildcards):
    return [str(SESSION.folder(study).plan(SESSION.plan(study).name)) for study in SESSION.studies]


@briefly
def everything(wildcards):
    summaries = [str(SESSION.folder(study).summary) for study in SESSION.studies]
    return [SESSION.conclusion(), *all_results(wildcards), *summaries, *all_reports(wildcards)]
