"""Knapsack behind the kernel interface."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from verikernels._parameters.file_or_family import file_revisions
from verikernels._runtime.backends import Backend, to_host
from verikernels.interface import Estimate, Kernel, Outcome, Output, Reading, Reference
from verikernels.knapsack.parameters import Parameters, resolve
from verikernels.knapsack.pictures import pictures
from verikernels.knapsack.problem.batch import gather
from verikernels.knapsack.problem.decimals import in_units
from verikernels.knapsack.problem.dispatch import SHARED_OPTIONS, Options, solve_problems
from verikernels.knapsack.problem.limits import MOST_CURVE_CELLS, MOST_CURVE_ENTRIES
from verikernels.knapsack.problem.repeating_ratios import is_repeating
from verikernels.knapsack.problem.study_items import problems_of, reading_of, sizes_of
from verikernels.knapsack.records import Solution
from verikernels.knapsack.verify import reference
from verikernels.knapsack.verify.claims import judge
from verikernels.knapsack.verify.messages import judged
from verikernels.parameters import ABSENT, Column, Points, batch_of, count, is_absent
from verikernels.pictures import Example, Floats, Picture
from verikernels.verdicts import Verdict

_OF_WALKS = ("walkers", "steps", "seed", "replicate")
_HARDER = ("almost_strongly_correlated", "circle", "spanner")
_MOST_REPLAYED_STEPS = 10**6
_MOST_RECOMPUTED_ENTRIES = 2**24
"""The longest table that `recompute` builds, unless the study keeps a longer profit curve."""


class Knapsack(Kernel):
    name = "knapsack"
    summary = "The 0/1 knapsack, exactly or by a random walk"
    revision = 3
    parameters = Parameters
    read_by = ("file", "format")
    batch_by = ("file", "format", "family", "n_items", *SHARED_OPTIONS)
    audit_imports = ("verikernels.knapsack.verify.cpu", "verikernels.knapsack.problem.families_cpu")
    unplotted = (
        *("exact_profit", "exact_weight", "exact_upper_bound", "profit_digits", "weight_digits"),
        *("lambda_numerator", "mu_numerator", "denominator", "best_walker"),
    )
    outputs: ClassVar = {
        "profit": Output("Profit of the set", units="profit"),
        "weight": Output("Weight of the set", units="weight", varies=True),
        "upper_bound": Output("An upper bound on the profit of any set", units="profit"),
        "gap": Output("The upper bound minus the profit", units="profit"),
        "exact_profit": Output("The profit times 10^profit_digits", "int64"),
        "exact_weight": Output("The weight times 10^weight_digits", "int64", varies=True),
        "exact_upper_bound": Output("The upper bound times 10^profit_digits", "int64"),
        "profit_digits": Output("Decimals of the items' profits", "int64"),
        "weight_digits": Output("Decimals of the items' weights", "int64"),
        "lambda_numerator": Output("The bound's price of weight, times the denominator", "int64"),
        "mu_numerator": Output("The bound's price of an item, times the denominator", "int64"),
        "denominator": Output(
            "The common denominator of the bound's two prices, for the exact integers", "int64"
        ),
        "n_selected": Output("Number of items in the set", "int64", varies=True),
        "n_states": Output(
            "Lengths of the exact method's lists, summed over its steps", "int64", varies=True
        ),
        "best_walker": Output("The walker that found the set, from 0", "int64"),
        "best_step": Output("The steps after which it held the set", "int64"),
        "elapsed_s": Output(
            "The instance's share of its batch's time, with the verifier", units="s", varies=True
        ),
        "selected": Output("1 for an item in the set", "int8", ("item",), varies=True),
        "walker_profits": Output(
            "Each walker's best profit", dims=("walker",), units="profit", on_request=True
        ),
        "profit_curve": Output(
            "The best profit within the capacity budget / 10^weight_digits",
            dims=("budget",),
            units="profit",
            on_request=True,
        ),
    }

    def resolve(self, points: Points) -> Points:
        return resolve(points)

    def revisions(self, points: Points) -> NDArray[np.int64]:
        return np.maximum(
            np.where(is_repeating(points["capacity_ratio"]), 2, 1), file_revisions(self, points)
        )

    def reading(self, *values: str, with_labels: bool = False) -> Reading:
        return reading_of(*values, with_labels=with_labels)

    def ignored(self, points: Points) -> Mapping[str, NDArray[np.bool_]]:
        walks = points["method"] == "walk"
        return dict.fromkeys(_OF_WALKS, ~walks) | {
            "instance_seed": ~is_absent(points["file"]),
            "memory_limit_gib": walks,
        }

    def count_instances(self, points: Points) -> NDArray[np.int64]:
        return sizes_of(points)[0].astype(np.int64)

    def pictures(self, examples: Sequence[Example], scalars: Mapping[str, Floats]) -> Iterable[Picture]:
        return pictures(examples, scalars)

    def estimate(self, points: Points, wanted: frozenset[str]) -> Estimate:
        (_, n, capacity), walks = sizes_of(points), points["method"] == "walk"
        # A curve past the limits is refused at once. The margin is for a family's capacity, which is a guess.
        longest = np.minimum(MOST_CURVE_ENTRIES, MOST_CURVE_CELLS / np.maximum(n, 1))
        is_guess = is_absent(points["file"]) & is_absent(points["capacity"])
        has_curve = ("profit_curve" in wanted) & (capacity < np.where(is_guess, 4, 1) * longest)
        entries = has_curve * np.minimum(capacity + 1, longest)
        walkers = walks * points["walkers"].astype(float)
        steps, each = walkers * points["steps"], walkers * ("walker_profits" in wanted)
        # Lists grow with the weights, except in the easy families. A file could hold anything.
        hard = ~walks & (np.isin(points["family"], _HARDER) | ~is_absent(points["file"]))
        states = hard * np.minimum(2.0 ** np.minimum(n, 60), 20 * n * np.sqrt(capacity) / 50)
        cpu_s, cuda_s = 1.5e-8 * steps + 4e-8 * states, 1e-11 * steps + 2e-10 * states
        # Agreement between walks would not prove a set optimal, so a walk is only replayed.
        has_table = ~walks & (has_curve | (capacity < _MOST_RECOMPUTED_ENTRIES))
        return Estimate(
            cpu_s=2e-5 + 4e-7 * n + np.minimum(cpu_s, points["time_limit_s"]) + 4e-10 * n * entries,
            cuda_s=2e-5 + 5e-9 * n + np.minimum(cuda_s, points["time_limit_s"]) + 1e-11 * n * entries,
            recompute_s=np.where(has_table, 2e-3 + n * (5e-6 + 2e-9 * capacity), np.inf),
            memory_bytes=512 + 96 * n + 40 * (entries + each),
            stored_bytes=160 + n + 8 * (entries + each),
        )

    def solve(self, points: Points, wanted: frozenset[str], backend: Backend) -> Outcome:
        shared = {name: None if is_absent(points[name])[0] else points[name][0] for name in SHARED_OPTIONS}
        each = "walker_profits" in wanted and shared["method"] == "walk"
        given: dict[str, Any] = shared | {name: points[name] for name in ("seed", "replicate")}
        options = Options(**given, profit_curve="profit_curve" in wanted, walker_profits=each)
        problems, tiny = problems_of(points, backend), gather([2, 3], [2, 3], 4, None, backend)
        # This loads the compiled code before the clock starts.
        solve_problems(tiny, options._replace(seed=0, replicate=0, walkers=1, steps=1))
        started = time.perf_counter()
        solution = solve_problems(problems, options)
        size, elapsed_s = count(points), time.perf_counter() - started
        selected = to_host(solution.selected).view(np.int8)
        outputs = {"elapsed_s": np.full(size, elapsed_s / size), "selected": selected}
        outputs["n_selected"] = selected.sum(axis=1, dtype=np.int32).astype(np.int64)
        for name in wanted - {*outputs}:
            array, output = getattr(solution, name), self.outputs[name]
            blank = np.empty((size, 0)) if output.dims else np.full(size, ABSENT)
            outputs[name] = (blank if array is None else to_host(array)).astype(output.dtype)
        lengths = {
            "selected": to_host(problems.batch.sizes),
            "profit_curve": to_host(problems.batch.capacities) + 1,
        }
        messages = {row: solution.message[row] for row in np.flatnonzero(solution.message).tolist()}
        return Outcome(outputs, to_host(solution.status), to_host(solution.verdict), messages, lengths)

    def recheck(self, points: Points, stored: Mapping[str, Column]) -> Mapping[int, str]:
        """Repeat every check except the search over the unfixed items.

        `recompute` covers that for a sample.
        """
        claims: dict[str, Any] = {field.name: stored.get(field.name) for field in fields(Solution)}
        verdict, message = judged(judge(problems_of(points, "cpu"), Solution(**claims), solves_rest=False))
        faults = {row: message[row] for row in np.flatnonzero(verdict == Verdict.FAILED).tolist()}
        miscounted = np.flatnonzero(stored["n_selected"] != stored["selected"].sum(axis=1)).tolist()
        return dict.fromkeys(miscounted, "n_selected is not the number of flagged items") | faults

    def reference(self, point: Mapping[str, Any], wanted: frozenset[str]) -> Reference:
        problems = problems_of(batch_of(Parameters, point), "cpu")
        batch = problems.batch
        best = reference.table(batch.profits[0], batch.weights[0], int(batch.capacities[0]))
        if "profit_curve" not in wanted:
            return {"exact_profit": best[-1]}
        curve = in_units(best[None], problems.profit_digits)[0].astype(float)
        return {"exact_profit": best[-1], "profit_curve": curve}

    def compare(self, point: Mapping[str, Any], reference: Reference, stored: Mapping[str, Any]) -> str:
        best = reference["exact_profit"]
        if not stored["exact_profit"] <= best <= stored["exact_upper_bound"]:
            return f"a plain table gives the exact profit {best}, and not {stored['exact_profit']}"
        if "profit_curve" in stored and not np.array_equal(stored["profit_curve"], reference["profit_curve"]):
            return "a plain table gives another profit_curve"
        return ""

    def replay(self, point: Mapping[str, Any], stored: Mapping[str, Any]) -> str | None:
        if point["method"] != "walk" or stored["best_step"] > _MOST_REPLAYED_STEPS:
            return None
        batch = problems_of(batch_of(Parameters, point), "cpu").batch
        winner = (point["seed"], point["replicate"], int(stored["best_walker"]), int(stored["best_step"]))
        held = reference.walk(batch.weights[0].tolist(), int(batch.ceilings[0]), *winner)
        agrees = held == np.flatnonzero(stored["selected"]).tolist()
        return "" if agrees else "a replay of the best walker ends in a different set"


KERNEL = Knapsack()
