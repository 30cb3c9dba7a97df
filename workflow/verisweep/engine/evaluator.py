"""The centre of the engine: it gives the outcomes of points, from the store if it can, and else from workers.

Snakemake's jobs each call one of its steps. `verisweep.run` calls `complete`, which takes them all in turn.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from verikernels.interface import Outcome
from verikernels.parameters import Column
from verisweep.engine.collect.columns import read_outcome
from verisweep.engine.index import Index
from verisweep.engine.piloting import time_points
from verisweep.engine.planning import Options, make_plan
from verisweep.engine.probing import probe_stored_points
from verisweep.engine.solving import solve_shard
from verisweep.engine.workers.processes import DeathError
from verisweep.engine.workers.worker_pool import WorkerPool
from verisweep.errors import StoreError
from verisweep.store.plans import Plan, ShardTask
from verisweep.store.shards import retire
from verisweep.study.load import Study


@dataclass
class Evaluator:
    """It works on the folder of `index`. Whoever plans with it must hold that folder's lock."""

    index: Index
    pool: WorkerPool
    explain: Callable[[str], None] = lambda reason: None
    """Is called with each reason why stored points are computed again."""
    on_solved: Callable[[int], object] = lambda n_points: None
    _probed: set[str] = field(default_factory=set)
    """The shards that this evaluator has solved or probed. They need no further probe."""
    _cohort: str = ""

    def evaluate(self, study: Study, columns: Mapping[str, Column], options: Options) -> Outcome:
        """The audited outcomes of these values of some parameters, in the place of the study's own sweep."""
        study = study.with_points(columns)
        plan = self.plan(study, options)
        self.complete(plan)
        return read_outcome(self.index.folder, plan, study.kernel)

    def plan(self, study: Study, options: Options) -> Plan:
        """Find the points that are left to compute. Stored points that are in question are probed first."""
        self.index.refresh()
        options = replace(options, probed=self._probed, cohort=self._cohort)
        while (plan := make_plan(study, self.index, options, self.explain)).probe:
            self.probe(plan.probe)
        return plan

    def complete(self, plan: Plan) -> None:
        """Solve and audit all that the plan lacks. Each shard is audited while the next one is solved."""
        header, audited = plan.header, None
        for shard in header.damaged:
            retire(self.index.folder, shard)
        for shard in header.to_verify:
            task = plan.task(shard)
            if shard in header.to_solve:
                self.solve(task)
            if audited:
                self._finish_audit()
            self._begin_audit(audited := task)
        if audited:
            self._finish_audit()
        self.index.note(header.name, header.to_verify, header.damaged)
        self._probed |= {*header.to_solve}
        self._cohort = header.cohort

    def probe(self, probe: Plan) -> None:
        for reason in probe_stored_points(self.pool, self.index.folder, probe):
            self.explain(reason)
        self._probed |= probe.header.probed_shards

    def time_points(self, pilot: Plan) -> float:
        """Returns the seconds that a point takes on one core."""
        return time_points(self.pool, self.index.folder, pilot)

    def solve(self, task: ShardTask) -> str:
        """Returns a line that says what was done."""
        with self.pool.computing_sample(self.index.folder, task):
            return solve_shard(self.pool, self.index.folder, task, self.on_solved)

    def audit(self, task: ShardTask) -> str:
        """Returns a line that says what was found."""
        self._begin_audit(task)
        return self._finish_audit()

    def _begin_audit(self, task: ShardTask) -> None:
        self.pool.auditor.send("audit", self.index.folder, task, self.pool.threads)

    def _finish_audit(self) -> str:
        try:
            return self.pool.auditor.receive()
        except DeathError as death:
            raise StoreError(f"the second check was stopped ({death}); run again") from None
