"""What a study can store of a user's model."""

from functools import lru_cache

from verikernels.errors import InputError
from verikernels.interface import Output
from verikernels.lifecycle.own_model.description.definition import Definition
from verikernels.lifecycle.own_model.inequality import PERCENTILES, TOP_PERCENTS

WITNESS = "late_values"


def by_age_of(name: str) -> list[str]:
    return [f"sd_{name}", *(f"{name}_p{percent}" for percent in PERCENTILES)]


def overall_of(name: str) -> list[str]:
    return [f"{name}_gini", *(f"{name}_top{percent}" for percent in TOP_PERCENTS)]


@lru_cache(maxsize=32)
def outputs_of(definition: Definition) -> dict[str, Output]:
    states, by_age = ("age", *definition.states), ("age",)
    of_options = (*states, "option")

    def on_request(text: str, dims: tuple[str, ...], *groups: str) -> Output:
        return Output(text, dims=dims, on_request=True, comes_with=groups)

    listed = [
        ("welfare", Output("Expected value at birth", units="utils")),
        ("living", Output("Share of the newborns that reaches an age", dims=by_age)),
        ("mean_value", Output("Mean value of the living", dims=by_age, units="utils")),
        ("value", on_request("Value; -inf where no choice is feasible", states)),
        ("distribution", on_request("Share of an age's living in each state", states)),
        (
            "option_values",
            on_request("Value of each combination of the listed choices", of_options, "options"),
        ),
        (
            "option_chances",
            on_request("Chance of each combination of the listed choices", of_options, "options"),
        ),
        (WITNESS, Output("Values of a few states late in life", dims=("witness",), witness=True)),
    ]
    for name in definition.choices:
        listed.append(
            (f"policy_{name}", on_request(f"The best {name}; NaN where none is feasible", states, "policy"))
        )
    by_state = (
        "policy",
        "options",
        *(name for name, output in listed if output.dims[: len(states)] == states),
    )
    listed += [
        (f"{name}_grid", on_request(f"The values of {name}", (name,), *by_state))
        for name in definition.states
    ]
    for name in definition.observed:
        texts = [
            f"Standard deviation of {name}",
            *(f"Percentile {percent} of {name}" for percent in PERCENTILES),
        ]
        overall = [
            f"Gini coefficient of {name}",
            *(f"Share of all {name} in the top {k}%" for k in TOP_PERCENTS),
        ]
        listed += [
            (f"mean_{name}", Output(f"Mean {name} of the living", dims=by_age)),
            (f"population_{name}", Output(f"Mean {name} in the population")),
            *(
                (own, on_request(text, by_age, "moments"))
                for own, text in zip(by_age_of(name), texts, strict=True)
            ),
            *(
                (own, on_request(text, (), "moments"))
                for own, text in zip(overall_of(name), overall, strict=True)
            ),
            (
                f"panel_{name}",
                on_request(f"{name} in a panel; NaN after death", ("household", "age"), "panel"),
            ),
        ]
    taken = {*definition.parameters, *states}
    for name, _ in listed:
        if name in taken:
            raise InputError(f"{definition.cls.__name__} would have two things called {name}; rename one")
        taken.add(name)
    return dict(listed)
