"""Plan files: a study frozen for one run. Jobs read this, and never the study file."""

from dataclasses import asdict, dataclass, field
from typing import Any

from verikernels.parameters import Column, Points, take
from verisweep.store.files import (
    Folder,
    create_hdf5,
    open_hdf5,
    read_columns,
    read_json,
    write_columns,
    write_json,
)
from verisweep.study.inputs import Inputs
from verisweep.study.targets import Target


@dataclass(frozen=True)
class PlanHeader:
    name: str
    state: str
    """A hash of all that the results depend on, once this plan has run."""
    kernel: str
    revision: int
    text: str
    backend: str
    wanted: list[str]
    verify_budget_s: float
    inputs: Inputs
    sources: list[str]
    """The shards that hold the study's points, old and new."""
    to_verify: list[str]
    solve_s: float = 0
    """The estimate for the new shards together."""
    setup: dict[str, Any] = field(default_factory=dict)
    """`Kernel.setup`"""
    targets: list[Target] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    header: PlanHeader
    points: Points
    places: Points
    """For each point: `point_id`, and its `source` (an index into `header.sources`) and `row` there."""
    to_solve: dict[str, Column]
    """For each new shard, its points."""


def write_plan(folder: Folder, plan: Plan) -> None:
    with create_hdf5(folder.plan(plan.header.name)) as file:
        write_json(file, "header", asdict(plan.header))
        write_columns(file, "parameters", plan.points)
        write_columns(file, "places", plan.places)
        for shard, rows in plan.to_solve.items():
            columns = {"point_id": plan.places["point_id"][rows], **take(plan.points, rows)}
            write_columns(file, f"shards/{shard}", columns)


def read_header(folder: Folder, plan: str) -> PlanHeader:
    with open_hdf5(folder.plan(plan)) as file:
        fields = read_json(file, "header")
    fields["targets"] = [Target(**target) for target in fields.get("targets", ())]
    return PlanHeader(**{**fields, "inputs": Inputs(**fields["inputs"])})


def read_table(folder: Folder, plan: str, name: str) -> Points:
    """`parameters`, `places` or `shards/SHARD`."""
    with open_hdf5(folder.plan(plan)) as file:
        return read_columns(file, name)
