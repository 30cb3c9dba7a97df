"""The parameters that every model has."""

from pydantic import BaseModel, Field

from verikernels.devs.problem.limits import MOST_EVENTS


class Parameters(BaseModel):
    model: str = Field(description="A built-in model's name, or the path of a Python file")
    until: float | None = Field(None, ge=0, description="Events before this time take place; all if absent")
    warmup: float = Field(0, ge=0, description="Statistics leave out the time before this")
    seed: int = Field(0, ge=0, description="Seed of the components' random streams")
    replicate: int = Field(0, ge=0, description="Number of the independent run under one seed")
    sample_interval: float | None = Field(None, gt=0, description="Time between samples of the observables")
    max_events: int = Field(10_000, ge=1, le=MOST_EVENTS, description="The most events in a kept trace")
    max_zero_time_steps: int = Field(100_000, ge=1, description="More steps at one time count as a loop")
    time_limit_s: float = Field(
        600, gt=0, le=1e9, description="The engine's time for each run", json_schema_extra={"units": "s"}
    )
