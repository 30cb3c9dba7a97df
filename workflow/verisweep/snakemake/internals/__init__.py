"""All that we use of Snakemake beyond its documented interface.

tests/workflow/test_snakemake_internals.py or test_slurm.py fails if Snakemake changes any of it.
"""

import gc
import logging
import math
import threading
from collections.abc import Mapping
from typing import Any

from snakemake.cli import parse_config

from verisweep.snakemake.internals import slurm_executor
from verisweep.snakemake.slurm import commands


class Invocation:
    """What Snakemake was asked for. It settles some of this only after it has parsed the rules."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def is_main_process(self) -> bool:
        """A cluster job parses the rules too, and then runs its one job."""
        return bool(self._workflow.is_main_process)

    @property
    def is_local(self) -> bool:
        """Whether this is the run's main process, and solves on its own machine."""
        return self.is_main_process and (
            self._workflow.execution_settings is None or self._workflow.local_exec
        )

    @property
    def uses_slurm(self) -> bool:
        return self._workflow.executor_plugin is not None and self._workflow.executor_plugin.name == "slurm"

    @property
    def executes(self) -> bool:
        """False for a dry run, and for a drawing or a list of the jobs."""
        return self._workflow.execution_settings is not None and not self._workflow.dryrun

    @property
    def uses_conda(self) -> bool:
        return any(method.name == "CONDA" for method in self._workflow.deployment_settings.deployment_method)

    @property
    def deploys_software(self) -> bool:
        """Whether jobs run in an environment or a container other than this process's."""
        return bool(self._workflow.deployment_settings.deployment_method)

    @property
    def cores(self) -> int:
        return int(self._workflow.cores)

    @property
    def forces_solving(self) -> bool:
        dag = self._workflow.dag_settings
        return dag.forceall or any(str(rule).endswith(("generate", "solve")) for rule in dag.forcerun)

    @property
    def cluster_retries(self) -> int:
        """How often a failed job is submitted again."""
        return 0 if self.is_local else self._workflow.execution_settings.retries

    def solve_threads(self, usual: int) -> int:
        """The cores of a cluster's `solve` job, which `--set-threads` may have changed."""
        return int(_plain(_of_solve(self._workflow.resource_settings._parsed_overwrite_threads)) or usual)

    def solve_minutes(self, partition: str) -> float:
        """The most time that a cluster's `solve` job can get. `partition` is that of our settings, or ""."""
        caps = self._workflow.global_resources
        minutes = caps["runtime"].value if "runtime" in caps else math.inf
        if not self.uses_slurm:
            return minutes
        settings = self._workflow.resource_settings
        own = _of_solve(settings._parsed_overwrite_resources) or {}

        def resource(name: str, ours: str = "") -> str:
            default = settings._parsed_default_resources.get(name)
            return str(_plain(own.get(name)) or ours or _plain(default) or "")

        clusters = [*filter(None, map(resource, slurm_executor.CLUSTER_RESOURCES))][:1]
        partition = resource("slurm_partition", partition) or commands.default_partition(clusters)
        return min(minutes, commands.partition_limits(partition, clusters).minutes)

    def limit_resource(self, name: str, most: int) -> None:
        """Act as `--resources NAME=MOST` would, unless the user has set that."""
        if name not in self._workflow.global_resources:
            self._workflow.register_resource(name, most)

    def prepare_for_clusters(self) -> None:
        """Call this while the rules are parsed, when the executor has yet to be chosen."""
        if not self.is_main_process:
            return
        # Snakemake would take `--resources runtime=N` for a limit on the sum over all submitted jobs.
        if "runtime" in self._workflow.global_resources:
            self._workflow.resourcescope(runtime="local")
        slurm_executor.install()

    def with_typed_paths(self, config: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
        """The config with these values as the user typed them.

        Snakemake reads each --config value as YAML, in which " #" starts a comment and 1.10 is a number.
        """
        typed = dict(entry.partition("=")[::2] for entry in self._workflow.config_settings.config_args or ())
        paths = {}
        for key in keys & typed.keys() & config.keys():
            # The settings of a module may come from elsewhere.
            if (text := typed[key]) and parse_config([f"{key}={text}"])[key] == config[key]:
                paths[key] = text[1:-1] if text[0] == text[-1] and text[0] in "'\"" else text
        return {**config, **paths}


def _of_solve(by_rule: Mapping[str, Any]) -> Any:
    """The entry of the rule `solve`, whose name has a prefix in a workflow that includes ours."""
    return by_rule.get("solve") or next((by_rule[rule] for rule in by_rule if rule.endswith("solve")), None)


def _plain(resource: Any) -> Any:
    """The value of one of Snakemake's resources, or None if it is unset or depends on the job."""
    if resource is None:
        return None
    try:
        return resource.evaluate(None, input=[], attempt=1, threads=1, rulename="solve", async_run=None).value
    except Exception:
        # A user's expression can raise anything when it has no job.
        return None


def is_worth_showing(record: logging.LogRecord) -> bool:
    """A filter for the log: Snakemake would warn that `gather` puts the outputs of `collect` in place."""
    return not ("were not present when the DAG" in str(record.msg) and "results.h5" in str(record.msg))


def leave_promptly() -> None:
    """Once every job has finished, spare the second and a half that Snakemake would take to end."""
    # After each job that it starts, the scheduler sets a timer of a second, and Python waits for the last.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer) and thread.function.__module__.startswith(
            "snakemake.scheduling"
        ):
            thread.cancel()
    # Python's last search for garbage then passes over all that exists now.
    gc.freeze()
