"""Plan files: a study frozen for one run. Jobs read this, and never the study file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from verikernels.parameters import Column, Points, take
from verisweep.store.files import create_hdf5, open_hdf5, read_columns, read_json, write_columns, write_json
from verisweep.study.inputs import Inputs
from verisweep.study.kernel_origin import Origin
from verisweep.study.targets import Target


@dataclass(frozen=True)
class ShardSize:
    """The estimate for those of a shard's points that the study uses."""

    n_points: int
    solve_s: float
    point_bytes: float
    """The memory that its largest point needs."""
    stored_bytes: float
    point_stored_bytes: float


@dataclass(frozen=True)
class PlanHeader:
    name: str
    state: str
    """A hash of all that the results depend on, once this plan has run."""
    origin: Origin
    revision: int
    setup: dict[str, Any]
    """`Kernel.setup`"""
    text: str
    backend: str
    wanted: list[str]
    verify_budget_s: float
    inputs: Inputs
    targets: list[Target]
    n_points: int
    axes: list[list[str]]
    sources: list[str]
    """The shards that hold the study's points, old and new."""
    to_verify: dict[str, ShardSize]
    """The new shards, and old ones that are due."""
    damaged: list[str]
    recompute: list[str]
    shares_device: bool = False
    """`Kernel.shares_device`"""
    cohort: str = ""
    """That of the new shards, if the kernel runs a user's code."""
    to_probe: dict[str, list[str]] = field(default_factory=dict)
    """In a probe's plan: each cohort that is in question, with those of its shards that the study uses."""
    retries: int = 0
    """How often a cluster submits a failed job again, each time with more memory."""

    @property
    def to_solve(self) -> dict[str, ShardSize]:
        return {shard: size for shard, size in self.to_verify.items() if shard.startswith(self.name)}


@dataclass(frozen=True)
class Plan:
    header: PlanHeader
    points: Points
    places: Points
    """For each point: `point_id`, and its `source` (an index into `header.sources`) and `row` there."""
    members: dict[str, Column]
    """For each shard to verify, a point for each of its rows that the study uses, in the shard's order."""
    probe: "Plan | None" = None
    """Stored points to solve again first. If any differs, the study must be planned again."""


def write_plan(path: Path, plan: Plan) -> None:
    """A job reads only its own shard's tables, so its cost does not grow with the study."""
    with create_hdf5(path) as file:
        write_json(file, "header", asdict(plan.header))
        write_columns(file, "parameters", plan.points)
        write_columns(file, "places", plan.places)
        for shard, rows in plan.members.items():
            write_columns(file, f"shards/{shard}/parameters", take(plan.points, rows))
            write_columns(file, f"shards/{shard}/places", take(plan.places, rows))


def read_header(path: Path) -> PlanHeader:
    with open_hdf5(path) as file:
        fields = read_json(file, "header")
    fields["origin"] = Origin(**fields["origin"])
    fields["inputs"] = Inputs(**fields["inputs"])
    fields["targets"] = [Target(**target) for target in fields["targets"]]
    fields["to_verify"] = {shard: ShardSize(**size) for shard, size in dict(fields["to_verify"]).items()}
    return PlanHeader(**fields)


def read_points(path: Path) -> tuple[Points, Points]:
    """The whole study's parameters and places."""
    with open_hdf5(path) as file:
        return read_columns(file, "parameters"), read_columns(file, "places")


def read_shard_points(path: Path, shard: str) -> tuple[Points, Points]:
    with open_hdf5(path) as file:
        return read_columns(file, f"shards/{shard}/parameters"), read_columns(file, f"shards/{shard}/places")
