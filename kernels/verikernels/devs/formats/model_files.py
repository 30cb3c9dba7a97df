"""Loads the model that a study names: a module whose function `build` takes the model's parameters."""

import importlib
import inspect
import pkgutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, create_model

from verikernels._parameters.fields import UnsupportedType
from verikernels._runtime.user_code import blamed_on, run_source
from verikernels._tables.text import read_text
from verikernels.devs import models
from verikernels.devs.parameters import Parameters
from verikernels.devs.problem.coupled import Coupled
from verikernels.devs.problem.stand_ins import traced
from verikernels.devs.problem.variants import Family, initial_values
from verikernels.errors import InputError, ParameterError, nearest, shown
from verikernels.parameters import Column, Points, checked_column, count, describe, group_codes, rows_by_code

BUILT_IN = [found.name for found in pkgutil.iter_modules(models.__path__)]
_PASSED_ON = ("seed", "replicate")
_LEAST_FAMILY = 16
"""Fewer models than this are built sooner than one is traced."""


@dataclass
class Model:
    name: str
    """The name of a built-in model, or the full path of a file."""
    source: str | None = None

    @cached_property
    def module(self) -> ModuleType:
        if self.source is None:
            return importlib.import_module(f"{models.__name__}.{self.name}")
        module, _ = run_source(self.name, self.source)
        if not inspect.isfunction(getattr(module, "build", None)):
            raise InputError(f"{self.name} has no function build; add one that returns a devs.Coupled")
        return module

    @cached_property
    def arguments(self) -> Mapping[str, inspect.Parameter]:
        with self.blamed():
            return inspect.signature(self.module.build, eval_str=True).parameters

    @cached_property
    def parameters(self) -> type[BaseModel]:
        """The parameters that every model has, followed by the arguments of this model's `build`."""
        fields: dict[str, Any] = (
            {} if self.source is None else {"model": (Path, Field(description="The model's file"))}
        )
        for name, argument in self.arguments.items():
            if name in _PASSED_ON:
                continue
            if name == "warmup":
                raise InputError(
                    f"{self.name}: every model has the parameter warmup, which its statistics follow; "
                    "remove that of build, or rename it"
                )
            if name in Parameters.model_fields or name.startswith("_"):
                raise InputError(f"{self.name}: a parameter of build cannot be called {name}; rename it")
            default = ... if argument.default is argument.empty else argument.default
            fields[name] = (
                type(default) if argument.annotation is argument.empty else argument.annotation,
                default,
            )
            self._require_supported(name, fields[name])
        return _model_of(fields)

    def _require_supported(self, name: str, field: tuple[Any, Any]) -> None:
        """Refuse an argument of `build` that no column can hold, with the specific reason if there is one."""
        kinds = "int, float, bool, str, Literal or Path, with a finite default or None"
        advice = f"{self.name}: annotate the parameter {name} of build as {kinds}"
        try:
            describe(_model_of({name: field}))[name].column([None])
        except (UnsupportedType, ParameterError):
            raise InputError(advice) from None
        except InputError as error:
            raise InputError(f"{self.name}: in build, {error}") from None
        except Exception:
            # pydantic raises various errors for an annotation that it cannot use.
            raise InputError(advice) from None

    def build(self, values: Mapping[str, Any]) -> Coupled:
        kinds = describe(self.parameters)
        given = {name: values[name] for name in self.arguments if values.get(name) is not None}
        return self._built({n: Path(v) if kinds[n].kind == "file" else v for n, v in given.items()})

    def build_each(self, points: Points) -> tuple[Column, Iterator[Coupled | Family]]:
        """Return an order of the points, and their models in that order, each built on demand."""
        kinds = describe(self.parameters)
        columns = {name: kinds[name].python_values(points[name]) for name in self.arguments}

        def given(row: int) -> dict[str, Any]:
            return {name: own[row] for name, own in columns.items() if own[row] is not None}

        def models(groups: list[Column]) -> Iterator[Coupled | Family]:
            for rows in (rows.tolist() for rows in groups):
                is_worth_a_try = passed and len(rows) >= _LEAST_FAMILY
                if is_worth_a_try and (found := traced(self._built, given(rows[0]), passed, initial_values)):
                    floats = {place: [columns[name][row] for row in rows] for place, name in found[1].items()}
                    yield Family(found[0], len(rows), floats)
                else:
                    yield from (self._built(given(row)) for row in rows)

        size = count(points)
        passed = [
            name
            for name in self.arguments
            if size >= _LEAST_FAMILY
            and kinds[name].kind == "float"
            and points[name].min() < points[name].max()
            and traced(self._built, given(0), [name], initial_values)
        ]
        others = (points[name] for name in self.arguments if name not in passed)
        groups = rows_by_code(group_codes(others, size)) if passed else [np.arange(size)]
        return np.concatenate(groups), models(groups)

    def _built(self, given: Mapping[str, Any]) -> Coupled:
        try:
            model = self.module.build(**given)
        except (Exception, SystemExit):
            with self.blamed():
                raise
        if not isinstance(model, Coupled):
            raise InputError(f"{self.name}: build returns {shown(model)}; return a devs.Coupled")
        return model

    def checked_build(self, given: Mapping[str, Any]) -> Coupled:
        values = {}
        for name, value in given.items():
            if name not in self.arguments:
                raise InputError(f"{self.name} has no parameter '{name}'; {nearest(name, self.arguments)}")
            if value is not None:
                kind = describe(self.parameters)[name].kind
                checked = checked_column(
                    self.parameters, name, [str(value) if kind == "file" else value]
                ).item()
                values[name] = bool(checked) if kind == "bool" else checked
        return self.build(values)

    def blamed(self) -> AbstractContextManager[None]:
        return nullcontext() if self.source is None else blamed_on(self.name)


def find_model(name: str, folder: Path = Path()) -> Model:
    if name in BUILT_IN:
        return Model(name)
    if not (path := folder / name).is_file():
        remedy = (
            f"there is no file {path}"
            if name.endswith(".py")
            else f"is neither a file nor a built-in model; {nearest(name, BUILT_IN)}"
        )
        raise ParameterError("model", name, remedy)
    return Model(str(path.resolve()), read_text(path))


def _model_of(fields: dict[str, Any]) -> type[BaseModel]:
    # pydantic warns of names such as `copy`, which do no harm here.
    with warnings.catch_warnings(action="ignore"):
        return create_model("Parameters", __base__=Parameters, **fields)
