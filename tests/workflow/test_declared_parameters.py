"""Whatever a user's pydantic model declares is honoured, or refused by name."""

import math
import textwrap

import pytest

from verikernels import InputError
from verikernels.parameters import describe
from verisweep.cli import generated_docs as reference

IMPORTS = """
import datetime, enum, itertools, math
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
import numpy as np
from pydantic import *

calls = itertools.count()
class Mode(enum.Enum):
    A = "a"
"""
SOLVE = "\nOUTPUTS = {'out': 'x'}\ndef solve(p):\n    return {'out': p.x}\n"
AFTER = "x: float = 1\ny: float | None = None\n@model_validator(mode='after')\ndef f(self):\n"
FIELD = "y: float = 2\nx: float = 1\n@field_validator('x')\n@classmethod\n"


def study(project, fields, values=None):
    project.put("k.py", f"{IMPORTS}class Parameters(BaseModel):\n{textwrap.indent(fields, '    ')}{SOLVE}")
    return "kernel: k.py\n" + (f"sweep: [grid: {{x: {values}}}]\n" if values else "")


@pytest.mark.parametrize(
    ("fields", "good", "bad", "message"),
    [
        ("x: Literal[1, 2, 4] = 1", "4", "3", "use one of: 1, 2, 4"),
        ("x: Literal[1, 2, 4] = 1", "4", "{start: 1, stop: 4, num: 4}", "x = 3: is not a choice"),
        ("x: Literal[1, 2.5] | None = None", "2.5", "2", "not a choice"),
        ("x: Literal['a'] = 'a'", "a", "b", "not a choice"),
        ("x: Literal['a'] | Literal['b'] = 'a'", "b", "c", "not a choice"),
        ("x: Literal[True] = True", "true", "false", "use one of: true"),
        ("x: int | float = Field(1, ge=0)", "2", "-1", "at least 0"),
        ("x: int | float = 1", "2", "2.5", "int comes first in its union"),
        ("x: int | float = Field(0.5, ge=0)", "2.5", "-1", "at least 0"),
        ("x: Annotated[float | int | None, Field(lt=3)] = None", "2.5", "3", "less than 3"),
        ("x: Annotated[float, Field(gt=0)] | None = Field(None, le=1)", "1", "0", "greater than 0"),
        ("x: NegativeFloat | Annotated[float, Field(gt=1)] = 2", "3", "0.5", "less than 0"),
        ("x: int = Field(2, multiple_of=2)", "4", "3", "multiple of 2"),
        ("x: float = Field(1, multiple_of=0.1)", "0.3", "0.35", "multiple of 0.1"),
        ("x: str = Field('a', pattern='^a+$')", "aa", "ab", "match pattern"),
        ("x: constr(min_length=2, max_length=3) = 'aa'", "abc", "abcd", "at most 3 characters"),
        ("model_config = ConfigDict(str_max_length=1)\nx: str = 'a'", "b", "bb", "at most 1 character"),
        ("x: StrictInt = 1", "{start: 1, stop: 100, num: 3, log: true}", "2.0", "strict"),
        ("x: datetime.date = datetime.date(2020, 1, 1)", "2021-02-03", "2021-02-30", "valid date"),
        ("x: Decimal = Field(ge=0, decimal_places=1)", "0.1", "0.15", "1 decimal place"),
        ("x: Annotated[float, AfterValidator(lambda v: v * v / v)] = 1", "2", "0", "ZeroDivisionError"),
        ("x: Annotated[int, AfterValidator(lambda v: v / 2)] = 1", "2", "3", "a validator changes it to 1.5"),
        (FIELD + "def f(cls, v):\n    assert v < 3, 'too big'\n    return v", "2", "3", "x = 3.0: too big"),
        (FIELD + "def f(cls, v):\n    return v if v < 3 else None", "2", "3", "changes it to null"),
        (
            FIELD + "def f(c, v, info):\n    assert v < info.data['y'], 'over y'\n    return v",
            "1",
            "3",
            "over y",
        ),
        (AFTER + "    assert self.x < 3, 'no'\n    return self", "2", "[1, 3]", "point with x = 3.0: no"),
        ("x: int = 1\ndef model_post_init(self, _):\n    1 / self.x", "2", "0", "ZeroDivisionError"),
        ("x: float = Field(1, allow_inf_nan=True)", "[.inf, -Infinity, INF]", ".nan", "a number or inf"),
        ("x: float = 1", "2", ".inf", "finite"),
        ("x: Annotated[int, AfterValidator(lambda v: v or None)]", "2", "0", "changes it to null"),
    ],
)
def test_constraints(project, fields, good, bad, message):
    project.load(study(project, fields, good))
    with pytest.raises(InputError, match=message):
        project.load(study(project, fields, bad))


@pytest.mark.parametrize(
    ("fields", "values", "name", "expected"),
    [
        ("x: float = Field(default_factory=lambda: 2.5)", "[1, null]", "x", [1, 2.5]),
        ("x: int = np.int64(3)", None, "x", [3]),
        ("x: float = Field(math.inf, allow_inf_nan=True)", None, "x", [math.inf]),
        ("x: int = 1\ny: int = Field(default_factory=lambda d: 2 * d['x'])", "[1, 4]", "y", [2, 8]),
        ("x: Annotated[float, AfterValidator(lambda v: v / 100)] = 1", "[50, 5, 50]", "x", [0.5, 0.05, 0.5]),
        ("x: Annotated[float, AfterValidator(abs)] = Field(-1, validate_default=True)", None, "x", [1]),
        ("model_config = ConfigDict(str_to_lower=True)\nx: str = 'a'", "[B]", "x", ["b"]),
        (AFTER + "    self.y = self.y or 2 * self.x\n    return self", "[3, 1]", "y", [6, 2]),
        ("lam: int = Field(2, alias='x')\ndef model_post_init(self, _):\n    self.lam += 1", "[5]", "x", [6]),
    ],
)
def test_values(project, fields, values, name, expected):
    assert project.load(study(project, fields, values)).points[name].tolist() == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("x: int = Field(default_factory=lambda: next(calls))", "default_factory of x gives another value"),
        ("x: int = Field(default_factory=lambda d: next(calls))", "x is 0 and then 1"),
        ("x: int = Field(default_factory=lambda: -1, ge=0)", "x = -1: must be at least 0"),
        ("x: Mode = Mode.A", r"x is an Enum.*Literal\['a'\]"),
        ("x: int = Field(1, validation_alias=AliasPath('a', 0))", "x has an AliasPath"),
        ("x: Literal[1, 'a'] = 1", "x has a type that no column can hold"),
        ("x: DirectoryPath", "x is a DirectoryPath"),
        ("x: float = math.inf", "x = inf: must be a finite number"),
    ],
)
def test_refusals(project, fields, message):
    with pytest.raises(InputError, match=message):
        project.load(study(project, fields))


def test_a_factorys_value_reaches_solve_and_the_identity(project):
    text = study(project, "x: float = Field(default_factory=lambda: 2.5)\ny: float = 0")
    assert project.load(text + "derived: {y: 2 * x}").points["y"][0] == 5
    # Left out, the value would give the identity under which release 0.1.0 stored a result for NaN.
    assert math.isnan(describe(project.load(text).kernel.parameters)["x"].column([None])[0])
    project.run(text)
    assert project["out"].tolist() == [2.5]


def test_a_validator_sees_a_files_full_path(project):
    project.put("in.txt", "1")
    fields = "x: float = 1\nfile: FilePath = Path('in.txt')\n"
    for more in ("", "def model_post_init(self, _): pass"):
        for fixed in ("", "fixed: {file: in.txt}"):
            assert project.load(study(project, fields + more) + fixed).points["file"][0] == "in.txt"


def test_validators_run_once_for_each_distinct_value(project):
    text = study(project, "x: Annotated[int, AfterValidator(lambda v: next(calls))] = 0\ny: int = 0")
    points = project.load(text + "sweep: [grid: {y: {start: 1, stop: 99, num: 99}, x: [7, 8]}]").points
    assert points["x"].tolist() == [0, 1] * 99


def test_infinity_in_a_table(project):
    project.put("t.csv", "x\ninf\n-Infinity\n1.5\n")
    text = study(project, "x: float = Field(1, allow_inf_nan=True)") + "sweep: [table: t.csv]"
    assert project.load(text).points["x"].tolist() == [math.inf, -math.inf, 1.5]


def test_the_reference_and_the_schema_show_choices(project):
    kernel = project.load(study(project, "x: Literal[1, 2, 4] = 1\ny: int = Field(2, multiple_of=2)")).kernel
    rows = reference.parameter_rows(describe(kernel.parameters))
    assert [row[2] for row in rows] == ["1, 2, 4", "integer, multiple of 2"]
    assert reference.schema({"k": kernel})["$defs"]["k.fixed"]["properties"]["x"]["enum"] == [1, 2, 4, None]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("n: Literal[1, 2] = 1", "not a choice"),
        ("n: Annotated[int, Field(multiple_of=2)] = 2", "multiple of"),
    ],
)
def test_the_arguments_of_a_devs_model(project, argument, message):
    project.put("m.py", f"{IMPORTS}def build({argument}):\n    pass\n")
    with pytest.raises(InputError, match=rf"fixed\.n = 3: .*{message}"):
        project.load("kernel: devs\nfixed: {model: m.py, n: 3}")
