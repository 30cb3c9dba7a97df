"""The launches of one age: their stages, and how a GPU's threads share them. No result depends on this.

A large batch gives each index a thread, and each stage a launch. Small work is bound by the time of a launch
and of its longest thread, so there threads share each search, and stages share a launch.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from verikernels.lifecycle.own_model.stages import backward, forward, search
from verikernels.lifecycle.own_model.translation.plan import Plan
from verikernels.lifecycle.verify import own_model as checks

TURN_SHIFT, FIRST_FAULT = 43, 1 - 2**63
"""A fault's word is `FIRST_FAULT`, plus the fault, plus the number of its phase from this bit on."""
MOST_PHASES, LARGEST_BLOCK = 14, 256
THREADS_A_MULTIPROCESSOR = 2048
_BLOCK, _WARP = 128, 32
_MOST_SHARERS, _LEAST_SHARE = 256, 2
"""To fill a GPU, up to so many threads share a search, each with at least so many of its points."""
_USUAL_TEAM, _USUAL_SHARE = 8, 16
"""The same in a full GPU, where a team only serves to read neighbouring words."""
_LEAST_LINE_THREADS, _LONGEST_LINE = 64, 4096
_MOST_OPERATIONS = 2**20
"""Of one thread, where its work can be shared. A watchdog's launches are cut between blocks, and this keeps a
block under a quarter of a second on a GPU with 2 float64 units to a multiprocessor."""
_MOST_SHARED_INDICES = 2**28
"""This bounds the spare arrays of a batch, and keeps a point's indices within 32 bits."""

StageFunction = Callable[[Any, int], None]


class Phase(NamedTuple):
    stage: StageFunction
    each: int
    """Its indices in each unit."""
    team: int = 1
    """The threads that share an index: a power of two, up to a warp."""
    step: int = 0
    count: int = 1  # type: ignore[assignment]
    operations: float = 0
    """A cautious estimate for one index."""


class Launch(NamedTuple):
    """Some phases. Each may read from an earlier one only within the same unit."""

    phases: tuple[Phase, ...]
    """Their stages are all different, or all the same."""
    n_units: int
    """Of each point."""
    block_units: int
    block: int

    @property
    def has_long_threads(self) -> bool:
        """Whether a block could take long, if it had to share its multiprocessor with others."""
        return sum(phase.operations / phase.team for phase in self.phases) > _MOST_OPERATIONS


def _alone(phase: Phase, n_units: int) -> Launch:
    return Launch((phase._replace(each=1),), n_units * phase.each, _BLOCK // phase.team, _BLOCK)


def _team_of(threads: float) -> int:
    """The largest team that has no more threads."""
    return 1 << int(min(max(threads, 1), _WARP)).bit_length() - 1


def _steps_along(size: int) -> Iterator[tuple[int, int]]:
    """Each step of `search_between`, and how many states of a line it solves."""
    yield -1, 2
    for step in reversed(range((size - 2).bit_length())):
        yield step, (((size - 2) >> step) + 1) // 2


class Schedule:
    def __init__(self, plan: Plan, n_points: int, gpu_threads: int, panel_size: int) -> None:
        """`gpu_threads` is how many threads fill the GPU, and 0 on the CPU."""
        self._plan, self._n_points, self._gpu_threads = plan, n_points, gpu_threads
        self._n_problems = plan.n_options * plan.n_states
        self._costs = costs = plan.costs(is_cautious=True)
        self.spare_words = 2 * self._n_problems
        self.solving = [*self._tabulating(), *(self._bisecting() if plan.monotone else self._searching())]
        self.checking = [*self._checking()]
        self.birth = [_alone(Phase(forward.be_born, 1), plan.n_states)]
        self.living = [
            _alone(Phase(forward.clear_mass, 1), plan.n_states),
            _alone(Phase(forward.live, 1, operations=costs.future), self._n_problems),
            _alone(Phase(forward.add_up, len(plan.definition.observed) + 2), plan.n_stretches),
        ]
        self.flow_check = [
            _alone(Phase(checks.check_flow, 1, operations=plan.n_options * costs.future), plan.n_states)
        ]
        self.panel = [_alone(Phase(forward.follow, 1, count=panel_size), panel_size)] if panel_size else []

    def _threads_for_each(self, n_indices: int) -> int:
        return self._gpu_threads // (self._n_points * n_indices)

    def _together(self, phases: list[Phase], n_units: int) -> list[Launch]:
        """One launch if the work is small and a unit fits into a block, and else one for each phase."""
        threads = max(phase.each * phase.team for phase in phases)
        if threads > LARGEST_BLOCK or self._n_points * n_units * threads > 2 * self._gpu_threads:
            return [_alone(phase, n_units) for phase in phases]
        units = max(_BLOCK // threads, 1)
        return [Launch((*phases,), n_units, units, -(-units * threads // _WARP) * _WARP)]

    def _tabulating(self) -> list[Launch]:
        """A unit is one entry of the reduced table."""
        plan = self._plan
        if not plan.is_tabulated:
            return []
        n_dropped = plan.size_of(plan.dropped)
        is_long = self._gpu_threads and self._costs.future > _MOST_OPERATIONS
        n_parts = plan.n_parts if is_long or self._threads_for_each(plan.size_of(plan.key)) >= 4 else 1
        phases = [Phase(backward.tabulate, n_dropped * n_parts, 1, 0, n_parts, self._costs.future / n_parts)]
        if n_parts > 1:
            phases.append(Phase(backward.add_parts, n_dropped, count=n_parts))
        if plan.dropped:
            team = _team_of(n_dropped / 2 if n_parts > 1 else n_dropped / 6) if self._gpu_threads else 1
            phases.append(Phase(backward.reduce_table, 1, team))
        return self._together(phases, plan.size_of(plan.reduced))

    def _sharers(self, n_searches: int, choices: tuple[str, ...], operations: int) -> int:
        """How many threads share a search along its first choice: enough to fill the GPU, and to be brief."""
        if not (self._gpu_threads and choices):
            return 1
        size = self._plan.sizes[choices[0]]
        to_fill = min(self._threads_for_each(n_searches), _MOST_SHARERS, size // _LEAST_SHARE)
        to_be_brief = 2 ** math.ceil(math.log2(operations / _MOST_OPERATIONS))
        room = _MOST_SHARED_INDICES // n_searches
        return int(max(to_fill, min(to_be_brief, size, room, max(room // self._n_points, _WARP)), 1))

    def _finish(self, each: int, n_chunks: int) -> Phase:
        operations = self._plan.n_options * self._costs.refining if self._plan.refined else 0
        return Phase(backward.finish, each, count=n_chunks, operations=operations)

    def _searching(self) -> list[Launch]:
        """A unit is the states that are searched together."""
        plan = self._plan
        n_together = plan.size_of(plan.together)
        n_units, n_searches = plan.n_states // n_together, self._n_problems // n_together
        operations = n_together * plan.size_of(plan.searched) * self._costs.choice
        sharers = self._sharers(n_searches, plan.searched, operations)
        if self._gpu_threads and plan.searched and {*plan.reduced} & {*plan.apart}:
            # A team reads neighbouring entries of the table, while threads in different states do not.
            sharers = max(sharers, min(plan.sizes[plan.searched[0]] // _USUAL_SHARE, _USUAL_TEAM))
        team = _team_of(sharers)
        n_chunks = sharers // team
        self.spare_words *= n_chunks
        phases = [
            Phase(search.search, plan.n_options * n_chunks, team, 0, n_chunks, operations / n_chunks),
            self._finish(n_together, n_chunks),
        ]
        if plan.options or plan.refined:
            # A refinement needs many registers, and would leave most of the search's threads waiting.
            return [_alone(phase, n_units) for phase in phases]
        return self._together(phases, n_units)

    def _bisecting(self) -> Iterator[Launch]:
        """A unit is one line of states along the monotone axis.

        A block takes a line through all steps, so that its part of the table stays in the cache, unless that
        would leave the GPU empty or take long.
        """
        plan, size = self._plan, self._plan.sizes[self._plan.along]
        n_lines = self._n_problems // size
        idle = self._threads_for_each(n_lines)
        is_brief = self._step_operations(size) <= 8 * _MOST_OPERATIONS
        if self._gpu_threads and is_brief and (size <= _LONGEST_LINE or idle < _BLOCK):
            threads = _WARP * _team_of(min(max(idle, _LEAST_LINE_THREADS), size, LARGEST_BLOCK) / _WARP)
            phases = [self._step(step, n, min(n, threads), threads / n) for step, n in _steps_along(size)]
            units = max(_LEAST_LINE_THREADS // threads, 1)
            for first in range(0, len(phases), MOST_PHASES):
                yield Launch((*phases[first : first + MOST_PHASES],), n_lines, units, units * threads)
        else:
            threads = max(plan.sizes[plan.monotone] // _USUAL_SHARE, idle) if self._gpu_threads else 1
            for step, n in _steps_along(size):
                yield _alone(self._step(step, n, n, threads / n), n_lines)
        yield _alone(self._finish(1, 1), plan.n_states)

    def _step_operations(self, n_states: int) -> float:
        """Of one step along a line. Its states try each choice once, and those at their ends twice."""
        plan = self._plan
        return plan.size_of(plan.searched) * self._costs.choice * (1 + n_states / plan.sizes[plan.monotone])

    def _step(self, step: int, n_states: int, n_teams: int, threads_a_state: float) -> Phase:
        team = _team_of(min(threads_a_state, self._plan.sizes[self._plan.monotone]))
        operations = self._step_operations(n_states) / n_teams
        return Phase(search.search_between, n_teams, team, step, n_teams, operations)

    def _checking(self) -> Iterator[Launch]:
        plan, (future, choice, _) = self._plan, self._costs
        if plan.is_tabulated:
            yield _alone(Phase(checks.tabulate_again, 1, operations=future), plan.size_of(plan.key))
        yield _alone(
            Phase(checks.check_values, 1, operations=plan.n_options * (future + choice)), plan.n_states
        )
        n_problems = -(-self._n_problems // checks.SPOT_CHECKS) if plan.monotone else self._n_problems
        operations = plan.size_of(plan.others) * choice
        n_chunks = self._sharers(n_problems, plan.longest_first, operations)
        yield _alone(
            Phase(checks.check_choices, n_chunks, 1, n_problems, n_chunks, operations / n_chunks), n_problems
        )
