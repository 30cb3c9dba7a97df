"""The public functions for the knapsack problem."""

from typing import Any, Literal

from verikernels._runtime.backends import borrowing, choose, namespace, require_memory, to_backend, to_host
from verikernels.errors import InputError
from verikernels.knapsack.general.posing import Rules, pose
from verikernels.knapsack.general.routing import judge_posed, solve_posed
from verikernels.knapsack.parameters import MAX_WEIGHT, column, per_instance
from verikernels.knapsack.problem.batch import arrays_of
from verikernels.knapsack.problem.dispatch import Options
from verikernels.knapsack.problem.families import draw_items
from verikernels.knapsack.records import Certificate, Instance, Solution
from verikernels.knapsack.verify.messages import judged


def solve(
    profits: Any,
    weights: Any = None,
    capacity: Any = None,
    *,
    capacity_ratio: Any = None,
    counts: Any = None,
    groups: Any = None,
    exactly_one: Any = None,
    required: Any = None,
    excluded: Any = None,
    method: Literal["exact", "walk"] = "exact",
    walkers: int = 1024,
    steps: int = 10000,
    seed: Any = 0,
    replicate: Any = 0,
    time_limit_s: float = 60,
    memory_limit_gib: float | None = None,
    profit_curve: bool = False,
    walker_profits: bool = False,
    backend: str = "auto",
    certify: bool = True,
) -> Solution:
    """Find the most profitable set of items within the capacity, and verify it unless `certify` is false.

    `profits` and `weights` are (item,), (instance, item), or lists of rows of mixed lengths. An `Instance`,
    or a list of them, may stand for both, and brings its own capacity unless one is given. `capacity`, or
    `capacity_ratio` of the total weight, is a number or one for each instance, as `seed` and `replicate` are.
    A float counts as the shortest decimal that gives it, and all sums are exact. A ratio such as `1 / 3`
    counts as that fraction.

    Several budgets go by name: `weights={"money": [...], "staff": [...]}`, or a table with those columns, and
    `capacity={"money": 100, "staff": 7}`. `counts` is the most copies of each item, with `math.inf` for no
    limit. `groups` has each item's group, or None. A set takes copies of at most one item of a group, and
    must have one if `exactly_one` is true or lists that group. `required` and `excluded` items are given by
    name, by position, or as a bool for each item. Groups and several budgets are solved by HiGHS.

    `method="walk"` takes `steps` random steps with each of `walkers`, and keeps the best set that it meets.
    A tie goes to the lowest walker, and then to its earliest step. The exact method's choice among ties
    depends only on the instance. The time and memory limits apply to each instance. When one is reached,
    both methods return their best set so far, with `Status.LIMIT`.

    `backend` "auto" solves on the device that holds the items, and the results stay there.

    >>> from verikernels import Verdict
    >>> solution = solve([10, 5, 2, 2, 1.4, 1.1], [2, 2, 2, 2, 1.5, 1.4], 7)
    >>> float(solution.profit), solution.selected.nonzero()[0].tolist(), Verdict(solution.verdict).name
    (17.5, [0, 1, 4, 5], 'REPRODUCED')
    >>> solve([9, 5, 1], [4, 3, 1], 14, counts=[2, 5, 1], required=[2]).taken.tolist()
    [1, 3, 1]
    """
    shared = (method, walkers, steps, time_limit_s, memory_limit_gib)
    options = Options(*shared, seed, replicate, profit_curve, walker_profits, certify)
    rules = Rules(counts, groups, exactly_one, required, excluded)
    with borrowing(*arrays_of(profits, weights), capacity, capacity_ratio, seed, replicate, *rules):
        return solve_posed(pose(profits, weights, capacity, capacity_ratio, rules, backend), options)


def verify(
    profits: Any,
    weights: Any = None,
    capacity: Any = None,
    solution: Any = None,
    *,
    capacity_ratio: Any = None,
    counts: Any = None,
    groups: Any = None,
    exactly_one: Any = None,
    required: Any = None,
    excluded: Any = None,
) -> Certificate:
    """Verify a `Solution`, or another solver's answer given as a flag or a number of copies for each item.

    Those count as a claim that the set is optimal.

    The other arguments are those of `solve`. The check runs on the device that holds the items.

    >>> from verikernels import Verdict
    >>> Verdict(verify([5, 4, 3], [0, 2, 3], 2, [1, 1, 0]).verdict).name
    'PROVED'
    >>> verify([5, 4, 3], [0, 2, 3], 2, [1, 0, 0]).message
    'the set is claimed to be optimal, but a better one exists'
    """
    if solution is None:
        raise InputError(
            "solution is missing; give what knapsack.solve returned, or a flag for each item, "
            "as the fourth argument or as solution=..."
        )
    claimed = vars(solution).values() if isinstance(solution, Solution) else [solution]
    rules = Rules(counts, groups, exactly_one, required, excluded)
    with borrowing(*arrays_of(profits, weights), capacity, capacity_ratio, *rules, *claimed):
        problems = pose(profits, weights, capacity, capacity_ratio, rules, "auto")
        verdict, message = judged(judge_posed(problems, solution))
        verdict = to_backend(verdict, problems.backend)
    return Certificate(verdict, message) if problems.batched else Certificate(verdict[0], message[0])


def generate(
    family: str, n_items: int, max_weight: Any = MAX_WEIGHT, *, instance_seed: Any = 0, backend: str = "auto"
) -> Instance:
    """Generate the items of a study's point. The instance has no capacity.

    An array for `max_weight` or `instance_seed` makes a batch. `backend` "auto" takes a GPU if there is one.

    >>> items = generate("strongly_correlated", 3, 100, backend="cpu")
    >>> (items.profits - items.weights).tolist()
    [10, 10, 10]
    """
    if family is None or n_items is None or max_weight is None:
        raise InputError("family, n_items and max_weight must be given")
    family, n_items = column("family", [family]).item(), column("n_items", [n_items]).item()
    given = {"max_weight": to_host(max_weight), "instance_seed": to_host(instance_seed)}
    count, chosen = next((len(array) for array in given.values() if array.ndim), 1), choose(backend)
    columns = [per_instance(name, array, count) for name, array in given.items()]
    require_memory(48.0 * count * n_items, chosen, f"a batch of {count:,} x {n_items:,} items", "split it")
    profits, weights = draw_items(namespace(chosen), family, n_items, *columns)
    is_batch = any(array.ndim for array in given.values())
    return Instance(profits, weights) if is_batch else Instance(profits[0], weights[0])
