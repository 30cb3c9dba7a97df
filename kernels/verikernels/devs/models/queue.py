"""M/M/c stations in tandem."""

import math
from typing import Annotated

from pydantic import Field

from verikernels import devs


class Source(devs.Atomic):
    rate = devs.Parameter(float)
    left = devs.State(int)
    wait = devs.State(0.0)
    departures = devs.Output(int)

    def start(self) -> None:
        self.wait = self.exponential(self.rate)

    def time_advance(self) -> float:
        return self.wait if self.left else math.inf

    def output(self) -> None:
        self.departures.send(self.left)

    def internal(self) -> None:
        self.left -= 1
        self.start()


class Station(devs.Atomic):
    """Service times are memoryless, so one timer can represent all the busy servers."""

    rate = devs.Parameter(float)
    servers = devs.Parameter(int)
    n_busy = devs.State(0)
    n_waiting = devs.State(0)
    n_served = devs.Count(0)
    wait = devs.State(math.inf)
    arrivals = devs.Input(int)
    departures = devs.Output(int)

    def time_advance(self) -> float:
        return self.wait

    def output(self) -> None:
        self.departures.send(self.n_served)

    def internal(self) -> None:
        self.n_served += 1
        self.hold(self.n_busy + self.n_waiting - 1)

    def external(self, elapsed: float) -> None:
        if self.n_busy == self.servers:
            self.n_waiting += len(self.arrivals)
            self.wait = max(self.wait - elapsed, 0)
        else:
            self.hold(self.n_busy + len(self.arrivals))

    def hold(self, customers: int) -> None:
        self.n_busy = min(customers, self.servers)
        self.n_waiting = customers - self.n_busy
        self.wait = self.exponential(self.n_busy * self.rate) if customers else math.inf


def build(
    arrival_rate: Annotated[float, Field(gt=0, description="Arrivals in a unit of time")] = 0.8,
    service_rate: Annotated[
        float, Field(gt=0, description="Services of one busy server in a unit of time")
    ] = 1,
    servers: Annotated[int, Field(ge=1, le=10**9, description="Servers at each station")] = 1,
    stations: Annotated[
        int, Field(ge=1, le=10**7, description="Stations, which a customer visits in turn")
    ] = 1,
    arrivals: Annotated[int, Field(ge=0, le=2**53, description="Customers in all")] = 10_000,
) -> devs.Coupled:
    model = devs.Coupled()
    source = model.add("source", Source(rate=arrival_rate, left=arrivals))
    line = model.add("stations", Station(rate=service_rate, servers=servers), stations)
    model.connect(source.departures, line.arrivals[0])
    model.connect(line.departures[:-1], line.arrivals[1:])
    model.observe("n_served", line.n_served, "mean")
    model.observe("mean_waiting", line.n_waiting, "mean", time_average=True)
    model.observe("mean_busy", line.n_busy, "mean", time_average=True)
    # Little's law, which is exact once every customer has left, if there is no warm-up.
    model.derive("mean_wait", lambda mean_waiting, n_served, time: mean_waiting * time / n_served)
    model.derive(
        "mean_sojourn",
        lambda mean_waiting, mean_busy, n_served, time: (mean_waiting + mean_busy) * time / n_served,
    )
    model.derive("utilization", lambda mean_busy: mean_busy / servers)
    return model
