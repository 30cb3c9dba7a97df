"""Takes a batch of points through the ages: backwards for the policies, and then forwards for the households.

A large model keeps the policies of only a few ages. It stores the values at the ends of such stretches, and
solves each stretch again as the households reach it.
"""

import math
from collections.abc import Callable

import numpy as np

from verikernels._runtime.backends import Array, Backend, namespace, require_memory
from verikernels.lifecycle.own_model.launch import Launch, StageFunction, Stages
from verikernels.lifecycle.own_model.stages import backward, forward
from verikernels.lifecycle.own_model.translation.data import Given
from verikernels.lifecycle.own_model.translation.plan import Plan
from verikernels.lifecycle.verify import own_model as checks

SECONDS_AN_OPERATION = {"cpu": 4e-10, "cuda": 3e-13}
NO_FAULT = 2**63 - 1
_MOST_POLICY_WORDS = 2**25
_FULL_GPU, _MOST_CHUNKS, _LEAST_CHUNK = 2**18, 256, 8


def ages_in_memory(plan: Plan) -> int:
    """The length of a stretch. For a large model, its policies are as large as the stored values."""
    n_ages = plan.shape.n_ages
    if n_ages * plan.policy_words <= _MOST_POLICY_WORDS:
        return n_ages
    return math.ceil(math.sqrt(n_ages * plan.n_states / plan.policy_words))


def words_needed(plan: Plan) -> int:
    """About the memory of one point."""
    stretch, n_ages = ages_in_memory(plan), plan.shape.n_ages
    return plan.fixed_words + (stretch + 2) * plan.policy_words + n_ages // stretch * plan.n_states


class Solver:
    def __init__(
        self, stages: Stages, given: Given, backend: Backend, certify: bool, panel_size: int = 0
    ) -> None:
        plan, xp, n_points = stages.plan, namespace(backend), given.n_points
        self._stages, self._plan, self._backend, self._certify = stages, plan, backend, certify
        self._n_points, self._panel_size, self._n_problems = (
            n_points,
            panel_size,
            plan.n_options * plan.n_states,
        )
        self._stretch = ages_in_memory(plan)
        self._n_slots = min(self._stretch + 1, plan.shape.n_ages)
        self._n_chunks = 1 if plan.monotone else self._chunks_for(self._n_problems, plan.searched)
        self._n_keys = plan.size_of(plan.key)
        self._n_parts = plan.n_parts if self._is_short_of_threads(self._n_keys) else 1
        self._spare = plan.fixed_words + self._n_slots * plan.policy_words
        self._panel = self._spare + 2 * self._n_chunks * self._n_problems
        n_words = self._panel + panel_size * (len(plan.definition.observed) + 1)
        require_memory(8.0 * n_points * n_words, backend, "the model", "use fewer points on its grids")
        self._given, self._words = xp.asarray(given.words), xp.zeros((n_points, n_words), np.int64)
        self._widths = given.row_words, n_words
        self._words[:, 0] = NO_FAULT
        self._stored: dict[int, Array] = {}
        self.turns: list[tuple[StageFunction, int]] = []
        """The stage and the age of each launch."""
        self._age_s = sum(plan.operations()) / plan.shape.n_ages * SECONDS_AN_OPERATION["cpu"]

    def _is_short_of_threads(self, size: int) -> bool:
        return self._backend == "cuda" and 4 * self._n_points * size <= _FULL_GPU

    def _chunks_for(self, n_problems: int, choices: tuple[str, ...]) -> int:
        """On a GPU, several threads share a search if that is needed to fill it."""
        if self._backend == "cpu" or not choices:
            return 1
        most = min(_MOST_CHUNKS, self._plan.sizes[choices[0]] // _LEAST_CHUNK)
        return max(min(_FULL_GPU // (self._n_points * n_problems), most), 1)

    def _start_of(self, age: int) -> int:
        return self._plan.fixed_words + age % self._n_slots * self._plan.policy_words

    def array(self, name: str, age: int = 0) -> Array:
        """A view of one of the plan's arrays on the back end, with the point as its first axis."""
        is_fixed = name in self._plan.fixed
        start, shape, kind = (self._plan.fixed if is_fixed else self._plan.policy)[name]
        start += 0 if is_fixed else self._start_of(age)
        words = self._words.view(np.float64) if kind is float else self._words
        return words[:, start : start + math.prod(shape)].reshape(self._n_points, *shape)

    def panel(self) -> Array:
        """What `follow` has observed, by point, name and household."""
        floats = self._words.view(np.float64)[:, self._panel + self._panel_size :]
        return floats.reshape(self._n_points, len(self._plan.definition.observed), self._panel_size)

    def _run(self, stage: StageFunction, size: int, age: int, step: int = 0, count: int = 1) -> None:
        spare = self._panel if stage is forward.follow else self._spare
        places = self._start_of(age), self._start_of(age + 1), spare
        launch = Launch(self._n_points, size, *self._widths, len(self.turns), age, *places, step, count)
        self.turns.append((stage, age))
        is_light = stage in (forward.clear_mass, forward.be_born, forward.add_up)
        work_s = self._n_points * (size * 1e-8 if is_light else self._age_s / 4)
        self._stages.run(stage, self._given, self._words, launch, self._backend, work_s)

    def go_backwards(self, first_age: int = 0, on_age: Callable[[int], None] = lambda age: None) -> None:
        """Solve from the last age to `first_age`. `on_age` is called while an age's arrays are in memory."""
        for age in range(self._plan.shape.n_ages - 1, first_age - 1, -1):
            self._solve(age)
            if self._certify:
                self._check(age)
            if age and age % self._stretch == 0:
                self._stored[age] = self.array("value", age).copy()
            on_age(age)

    def _solve(self, age: int) -> None:
        plan = self._plan
        if plan.is_tabulated:
            self._run(backward.tabulate, self._n_parts * self._n_keys, age, count=self._n_parts)
        if self._n_parts > 1:
            self._run(backward.add_parts, self._n_keys, age, count=self._n_parts)
        if plan.dropped:
            self._run(backward.reduce_table, plan.size_of(plan.reduced), age)
        if plan.monotone:
            size = plan.sizes[plan.along]
            for step in (-1, *reversed(range(max(size - 2, 0).bit_length()))):
                n_nodes = min(size, 2) if step < 0 else (((size - 2) >> step) + 1) // 2
                self._run(backward.search_between, self._n_problems // size * n_nodes, age, step, n_nodes)
        else:
            self._run(backward.search, self._n_chunks * self._n_problems, age, count=self._n_chunks)
        self._run(backward.finish, plan.n_states, age, count=self._n_chunks)

    def _check(self, age: int) -> None:
        plan = self._plan
        if plan.is_tabulated:
            self._run(checks.tabulate_again, self._n_keys, age)
        self._run(checks.check_values, plan.n_states, age)
        n_problems = -(-self._n_problems // checks.SPOT_CHECKS) if plan.monotone else self._n_problems
        n_chunks = self._chunks_for(n_problems, plan.others)
        self._run(checks.check_choices, n_chunks * n_problems, age, n_problems, n_chunks)

    def go_forwards(self, on_age: Callable[[int], None]) -> None:
        plan, n_ages = self._plan, self._plan.shape.n_ages
        self._run(forward.be_born, plan.n_states, 0)
        for age in range(n_ages):
            if age and age % self._stretch == 0:
                if (end := min(age + self._stretch, n_ages)) < n_ages:
                    self.array("value", end)[...] = self._stored.pop(end)
                for earlier in range(end - 1, age - 1, -1):
                    self._solve(earlier)
            self._run(forward.clear_mass, plan.n_states, age)
            self._run(forward.live, self._n_problems, age)
            self._run(forward.add_up, (len(plan.definition.observed) + 2) * plan.n_stretches, age)
            if self._certify:
                self._run(checks.check_flow, plan.n_states, age)
            if self._panel_size:
                self._run(forward.follow, self._panel_size, age, count=self._panel_size)
            on_age(age)
