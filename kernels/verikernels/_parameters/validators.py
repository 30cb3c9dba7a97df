"""A model's validators and further constraints, run by pydantic on the distinct values of columns.

The values that they return replace those given, so that a point's identity and its results hold what the
kernel was given.
"""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from verikernels._parameters.fields import plain_value, reason_of, validates_whole_points
from verikernels.errors import InputError, ParameterError, shown
from verikernels.parameters import Column, Points, count, describe, first_rows


def has_validators(model: type[BaseModel]) -> bool:
    """Whether the model declares anything that `Parameter.column` and `Parameter.check` do not cover."""
    return _needs_whole_points(model) or any(p.field.needs_pydantic for p in describe(model).values())


def validated(model: type[BaseModel], points: Points, given: Collection[str]) -> Points:
    """Return the columns that the model's validators change. Raise for the first point that they reject.

    Only the parameters that are `given` are passed to pydantic, which fills in the others.
    """
    if _needs_whole_points(model):
        return _by_points(model, points, given)
    columns = {name: p.validated(points[name]) for name, p in describe(model).items() if name in given}
    return {name: column for name, column in columns.items() if column is not points[name]}


@cache
def _needs_whole_points(model: type[BaseModel]) -> bool:
    fields = (parameter.field for parameter in describe(model).values())
    return validates_whole_points(model) or any(field.needs_whole_point() for field in fields)


def _by_points(model: type[BaseModel], points: Points, given: Collection[str]) -> Points:
    parameters = describe(model)
    rows, codes = first_rows([points[name] for name in parameters if name in given], count(points))
    before = {name: p.python_values(points[name][rows]) for name, p in parameters.items()}
    passed = [(name, values) for name, values in before.items() if name in given]
    attributes = [parameter.field.attribute for parameter in parameters.values()]

    def validate(at: int) -> list[Any]:
        point = {name: values[at] for name, values in passed if values[at] is not None}
        try:
            fields = vars(model(**point))
            return [fields[attribute] for attribute in attributes]
        except Exception as error:
            raise _rejection(model, point, error, int(rows[at])) from None

    after = [validate(at) for at in range(len(rows))]
    for name, first, again in zip(parameters, after[0], validate(0), strict=True):
        if repr(first) != repr(again):
            raise InputError(
                f"{name} is {shown(first)} and then {shown(again)} for one point; "
                f"make the validators and default factories of {model.__name__} give the same value each time"
            )
    changed: dict[str, Column] = {}
    for (name, parameter), values in zip(parameters.items(), zip(*after, strict=True), strict=True):
        if name not in given and parameter.kind == "file":
            # pydantic fills in a default path as it is declared, and not from the study's folder.
            declared = parameter.filled(parameter.column([None]))
            before[name] = parameter.python_values(declared) * len(rows)
        column = parameter.changed(before[name], values, rows)
        if column is not None:
            changed[name] = np.broadcast_to(column, len(codes)) if len(rows) == 1 else column[codes]
    return changed


def _rejection(model: type[BaseModel], point: Mapping[str, Any], error: Exception, row: int) -> InputError:
    place = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
    for name, parameter in describe(model).items():
        if name in point and place[:1] in ((name,), (parameter.field.attribute,)):
            return ParameterError(name, plain_value(point[name]), reason_of(error), row)
    values = ", ".join(f"{name} = {shown(plain_value(v))}" for name, v in point.items())
    field = f"{place[0]}: " if place else ""
    return InputError(
        f"{model.__name__} rejects the point with {values or 'the default values'}: "
        f"{field}{reason_of(error)}; change its values, or leave it out with where"
    )
