"""Zeigler's generator, processor and transducer."""

import math
from enum import IntEnum
from typing import Annotated

from pydantic import Field

from verikernels import devs


class Generator(devs.Atomic):
    period = devs.Parameter(3.0)
    next_job = devs.State(1)
    is_stopped = devs.State(False)
    stop = devs.Input(bool)
    jobs = devs.Output(int)

    def time_advance(self) -> float:
        return math.inf if self.is_stopped else self.next_job * self.period - self.now

    def output(self) -> None:
        self.jobs.send(self.next_job)

    def internal(self) -> None:
        self.next_job += 1

    def external(self, elapsed: float) -> None:
        self.is_stopped = True


class Processor(devs.Atomic):
    processing_time = devs.Parameter(5.0)
    job = devs.State(0)
    done_at = devs.State(math.inf)
    jobs = devs.Input(int)
    solved = devs.Output(int)

    def time_advance(self) -> float:
        return max(self.done_at - self.now, 0)

    def output(self) -> None:
        self.solved.send(self.job)

    def internal(self) -> None:
        self.done_at = math.inf

    def external(self, elapsed: float) -> None:
        for job in self.jobs:
            if self.done_at == math.inf:
                self.job, self.done_at = job, self.now + self.processing_time


class Phase(IntEnum):
    COUNTING = 0
    STOPPING = 1
    PASSIVE = 2


class Transducer(devs.Atomic):
    observation_time = devs.Parameter(100.0)
    phase = devs.State[int](Phase.COUNTING)
    n_arrived = devs.Count(0)
    n_solved = devs.Count(0)
    arrived = devs.Input(int)
    solved = devs.Input(int)
    stop = devs.Output(bool)

    def time_advance(self) -> float:
        return (max(self.observation_time - self.now, 0), 0, math.inf)[self.phase]

    def output(self) -> None:
        if self.phase == Phase.STOPPING:
            self.stop.send(True)

    def internal(self) -> None:
        self.phase += 1

    def external(self, elapsed: float) -> None:
        if self.phase == Phase.COUNTING:
            self.n_arrived += len(self.arrived)
            self.n_solved += len(self.solved)


def build(
    period: Annotated[float, Field(gt=0, description="Time between jobs")] = 3,
    processing_time: Annotated[float, Field(ge=0, description="Time that a job takes")] = 5,
    observation_time: Annotated[float, Field(ge=0, description="Time for which jobs are counted")] = 100,
) -> devs.Coupled:
    model = devs.Coupled()
    generator = model.add("generator", Generator(period=period))
    processor = model.add("processor", Processor(processing_time=processing_time))
    transducer = model.add("transducer", Transducer(observation_time=observation_time))
    model.connect(generator.jobs, processor.jobs)
    model.connect(generator.jobs, transducer.arrived)
    model.connect(processor.solved, transducer.solved)
    model.connect(transducer.stop, generator.stop)
    model.observe("n_arrived", transducer.n_arrived)
    model.observe("n_solved", transducer.n_solved)
    return model
