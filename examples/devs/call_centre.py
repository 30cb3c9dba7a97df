"""A call centre, in minutes. Callers hear a busy tone if all lines are taken, and hang up if kept waiting."""

from verikernels import devs
from verikernels.devs.blocks import Exponential, Lognormal, Source, Station

CALLS_AN_HOUR = [60, 110, 150, 140, 100, 120, 130, 80]


def build(agents: int = 12, lines: int = 10, talk: float = 4, patience: float = 3, growth: float = 1):
    centre = devs.Coupled()
    calls = centre.add("calls", Source(rates=[growth * n / 60 for n in CALLS_AN_HOUR], period=60))
    desk = Station(servers=agents, places=lines, service=Lognormal(talk, 3), patience=Exponential(patience))
    desk = centre.add("desk", desk)
    centre.connect(calls.out, desk.arrivals)
    centre.tally("wait", desk.waits, above=20 / 60)
    for name in ("n_arrived", "n_balked", "n_reneged"):
        centre.observe(name, getattr(desk, name))
    centre.observe("busy_agents", desk.busy, time_average=True)
    centre.observe("longest_queue", desk.waiting, peak=True)
    centre.derive("lost", lambda n_arrived, n_balked, n_reneged: (n_balked + n_reneged) / n_arrived)
    return centre
