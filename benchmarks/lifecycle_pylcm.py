"""The model `Retirement` of lifecycle_own_models.py, for pylcm. That needs Python 3.12, and JAX with CUDA."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any


@dataclass
class _NoOrYes:
    no: int = 0
    yes: int = 1


def retirement(beta: float) -> Callable[[], Any]:
    """A call that solves it in float64, and returns the newborns' values by retirement and wealth."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)
    # pylcm 0.0.1 uses these two functions, which JAX has since removed.
    safe_zip = partial(zip, strict=True)
    vars(jax).setdefault("util", SimpleNamespace(safe_zip=safe_zip, unzip2=lambda pairs: safe_zip(*pairs)))
    import lcm
    from lcm.entry_point import get_lcm_function

    model = lcm.Model(
        n_periods=10,
        functions={
            "utility": lambda wealth, savings, work, retired: jax.numpy.log(wealth - savings) - work,
            "next_wealth": lambda savings, work: savings + 20 * work,
            "next_retired": lambda work: 1 - work,
            "budget_constraint": lambda wealth, savings: savings < wealth,
            "retirement_constraint": lambda retired, work: retired * work == 0,
        },
        actions={
            "savings": lcm.LinspaceGrid(start=0, stop=400, n_points=5000),
            "work": lcm.DiscreteGrid(_NoOrYes),
        },
        states={
            "wealth": lcm.LinspaceGrid(start=1, stop=400, n_points=1000),
            "retired": lcm.DiscreteGrid(_NoOrYes),
        },
    )
    solve, parameters = get_lcm_function(model, targets="solve", debug_mode=False)
    return lambda: jax.block_until_ready(solve(parameters | {"beta": beta}))[0]
