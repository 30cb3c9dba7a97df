"""A machine shop, in minutes. Parts are turned on lathes that break down, cool, and are inspected.

Rush orders go first, and a part that fails its inspection is turned again.
"""

from verikernels import devs
from verikernels.devs.blocks import Delay, Exponential, Router, Sink, Source, Station, Triangular, Uniform


def build(lathes: int = 3, uptime: float = 300, repair: float = 30, rework: float = 0.1):
    shop = devs.Coupled()
    usual = shop.add("usual", Source(gap=Exponential(6), kind=0, priority=1))
    rush = shop.add("rush", Source(gap=Exponential(30), kind=1, priority=0))
    breakdowns = {"uptime": Exponential(uptime), "repair": Exponential(repair)}
    turning = shop.add("turning", Station(servers=lathes, service=Triangular(6, 9, 15), **breakdowns))
    cooling = shop.add("cooling", Delay(time=Uniform(10, 20)))
    inspection = shop.add("inspection", Station(service=Triangular(1, 3, 5)))
    verdict = shop.add("verdict", Router(shares=[1 - rework, rework]))
    shipped = shop.add("shipped", Sink(kind=[0, 1]), 2)
    for source in (usual.out, rush.out, verdict.out[1]):
        shop.connect(source, turning.arrivals)
    shop.connect(turning.out, cooling.arrivals)
    shop.connect(cooling.out, inspection.arrivals)
    shop.connect(inspection.out, verdict.arrivals)
    shop.connect(verdict.out[0], shipped.arrivals)
    shop.tally("usual", shipped.times[0], quantiles=[0.95], bins=range(0, 401, 10))
    shop.tally("rush", shipped.times[1], above=60)
    shop.observe("lathes_down", turning.n_down, time_average=True)
    shop.observe("parts_waiting", turning.waiting, time_average=True)
    return shop
