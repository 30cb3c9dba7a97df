"""The reference simulator as an engine: after each advance, its objects are copied into the runs' memory."""

import time

import numpy as np

from verikernels._runtime.backends import Array
from verikernels.devs.problem.layout import SITE_BITS, At, Event, Header, Site
from verikernels.devs.problem.limits import MOST_COMPONENTS
from verikernels.devs.problem.network import Network
from verikernels.devs.simulation.engine import Bounds, Engine
from verikernels.devs.verify.simulator import ModelError, Simulator, word


class ReferenceEngine(Engine):
    def __init__(self, network: Network, variants: Array, keys: Array, bounds: Bounds, events: int) -> None:
        super().__init__(network, variants, keys, bounds, events)
        pairs, rows = zip(variants.tolist(), keys.tolist(), strict=True), int(self.layout[At.TRACE_ROWS])
        self._simulators = [Simulator(network, at, key, bounds.most_at_once, rows) for at, key in pairs]
        self._reasons: dict[str, int] = {}

    @property
    def faults(self) -> tuple[str, ...]:
        return tuple(self._reasons)

    def advance(self, horizon: int) -> None:
        for at, (simulator, m) in enumerate(zip(self._simulators, self.memory, strict=True)):
            if m[Header.FAULT]:
                continue
            started_ns = time.perf_counter_ns() - m[Header.SPENT_NS]
            try:
                if not m[Header.STARTED]:
                    simulator.start()
                while word(simulator.soonest) < horizon and simulator.n_steps < self.bounds.most_steps:
                    if time.perf_counter_ns() - started_ns >= self.bounds.most_ns:
                        break
                    simulator.step()
            except ModelError as error:
                site = self._reasons.setdefault(error.args[1], len(Site) + len(self._reasons))
                m[Header.FAULT] = (MOST_COMPONENTS - error.args[0]) << SITE_BITS | site
            m[Header.STARTED], m[Header.SPENT_NS] = 1, time.perf_counter_ns() - started_ns
            self._copy(at, simulator, m)

    def _copy(self, at: int, simulator: Simulator, m: Array) -> None:
        for name, count in simulator.counts.items():
            m[Header[f"N_{name.upper()}"]] = count
        m[[Header.CLOCK, Header.SOONEST]] = word(simulator.now), word(simulator.soonest)
        m[[Header.N_STEPS, Header.PREFIX_STEPS]] = simulator.n_steps, simulator.prefix_steps
        m.view(np.uint64)[[Header.DIGEST, Header.PREFIX_DIGEST]] = np.array(
            [simulator.digest, simulator.prefix_digest], np.uint64
        )
        n = len(simulator.components)
        self.section(At.NEXT_TIMES, n)[at] = simulator.next.view(np.int64)
        self.section(At.LAST_TIMES, n)[at] = [word(component.last) for component in simulator.components]
        for index, group in enumerate(self.network._groups):
            own = simulator.components[group.first :][: group.count]
            states = [one.state() | {f"{leaf}#area": area for leaf, area in one.areas.items()} for one in own]
            for leaf in states[0] if states else ():
                self.states(index, leaf)[at] = [word(state[leaf]) for state in states]
        for number in range(m[Header.N_EVENTS], len(simulator.events)):
            event = simulator.events[number]
            first = self.layout[At.TRACE] + number * (len(Event) + self.layout[At.N_LEAVES])
            m[first : first + len(event)] = [*map(word, event)]
        m[Header.N_EVENTS] = len(simulator.events)
