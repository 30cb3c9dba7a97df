"""Cadmium's JSON scenario files for grids."""

import json
import math
import os
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from verikernels._compiler.value_types import Record, Shape, checked_array, leaves, taken_apart
from verikernels._parameters.nested_input import Strict, parse
from verikernels._tables.text import as_path, read_text
from verikernels.devs.members.base import Parameter, members
from verikernels.devs.problem.cells import Cell, delay_code
from verikernels.devs.problem.coupled import Coupled, Part
from verikernels.devs.problem.grids import Coordinates, Grid, Neighbors
from verikernels.devs.problem.limits import MOST_COMPONENTS
from verikernels.errors import InputError, nearest, within


class _Space(Strict):
    shape: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=16)
    origin: Coordinates | None = None
    wrapped: bool = False


class _File(Strict):
    scenario: _Space
    cells: dict[str, dict[str, Any]]


class _Cells(Strict):
    delay: str | None = None
    cell_type: str = "default"
    state: Any = None
    config: dict[str, Any] = Field({})
    neighborhood: list[Neighbors] = Field([])
    cell_map: list[Coordinates] = Field([])


def add_scenario(
    model: Coupled, name: str, cell: type[Cell], path: str | os.PathLike[str], /, **overrides: Any
) -> Part:
    """Add the grid that a scenario file describes.

    The file's `state` sets the cells' state, and its `config` their parameters. `overrides` take precedence
    over `config`.
    """
    if not isinstance(cell, type) or not issubclass(cell, Cell):
        raise InputError(f"{name}: give the class of the cells, which must be derived from devs.Cell")
    text = read_text(as_path(path))
    try:
        content = json.loads(text, object_pairs_hook=_with_unique_keys)
        return _add(model, name, cell, parse(_File, content), overrides)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: line {error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"the key '{key}' appears twice in one object; keep one")
        found[key] = value
    return found


def _patched(target: Any, patch: Any) -> Any:
    """JSON's merge patch (RFC 7386)."""
    if not isinstance(patch, dict):
        return patch
    kept = target if isinstance(target, dict) else {}
    changed = {key: _patched(kept.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (kept | changed).items() if value is not None}


def _add(model: Coupled, name: str, cell: type[Cell], file: _File, overrides: dict[str, Any]) -> Part:
    space = file.scenario
    grid = Grid(tuple(space.shape), tuple(space.origin or [0] * len(space.shape)), space.wrapped)
    if len(grid.origin) != len(grid.shape):
        raise InputError(f"scenario.origin must have {len(grid.shape)} coordinate(s), as the shape has")
    if math.prod(grid.shape) > MOST_COMPONENTS:
        raise InputError(
            f"scenario.shape gives {math.prod(grid.shape):,} cells; the limit is {MOST_COMPONENTS:,}"
        )
    if "default" not in file.cells:
        raise InputError("cells.default is missing; add it")
    default = {**file.cells["default"], "cell_map": []}
    kinds = {
        f"cells.{key}": _patched(default, patch) for key, patch in ({"default": default} | file.cells).items()
    }
    configs = {key: parse(_Cells, one, key) for key, one in kinds.items()}
    if len(types := {one.cell_type for one in configs.values()}) > 1:
        raise InputError(
            f"the file has the cell types {sorted(types)}, but a grid can have only one class of cells"
        )

    owner = np.zeros(math.prod(grid.shape), np.int32)
    for at, (key, config) in enumerate([*configs.items()][1:], 1):
        cells = grid.cells(config.cell_map, f"{key}.cell_map")
        if owner[cells].any():
            raise InputError(
                f"{key} and {[*configs][owner[cells].max()]} have a cell in common; "
                "list it in only one of them"
            )
        owner[cells] = at
    values = [_values(cell, config, key, overrides) for key, config in configs.items()]
    columns = {leaf: np.concatenate([one[leaf] for one in values]) for leaf in values[0]}
    spread = {
        leaf: column[owner] if (column != column[0]).any() else column[0] for leaf, column in columns.items()
    }
    declared = {one.name: one.shape for one in (*members(cell, Parameter), cell.state)}
    initial = {own: _nested(shape, own, spread) for own, shape in declared.items()}
    part = model.add(name, cell(**initial), grid.shape)
    part._origin = grid.origin
    alike: dict[str, list[int]] = {}
    for at, config in enumerate(configs.values()):
        alike.setdefault(repr(config.neighborhood), []).append(at)
    for same in alike.values():
        key, cells = [*configs][same[0]], np.flatnonzero(np.isin(owner, same))
        grid.couple(model, part, cells, configs[key].neighborhood, f"{key}.neighborhood")
    return part


def _values(cell: type[Cell], config: _Cells, key: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """Find each leaf's value. An override beats the file's value, which beats the class's default."""
    parameters = {one.name: one for one in members(cell, Parameter)}
    given = config.config | overrides
    if (delay := overrides.get("delay_type", config.delay)) is not None:
        given["delay_type"] = delay_code(delay)
    if unknown := given.keys() - parameters.keys():
        name = min(unknown)
        raise InputError(
            f"{key}.config.{name} is not a parameter of {cell.__name__}; {nearest(name, parameters)}"
        )
    found = {}
    for name, member in (parameters | {"state": cell.state}).items():
        label, own = (f"{key}.", config.state) if name == "state" else (f"{key}.config.", given.get(name))
        kinds = dict(leaves(member.shape, name))
        defaults = (
            [None] * len(kinds) if member.default is None else taken_apart(member.shape, member.default)
        )
        for leaf, value in (dict(zip(kinds, defaults, strict=True)) | _flat(own, name)).items():
            if leaf not in kinds:
                raise InputError(f"{label}{leaf} is not a field of {cell.__name__}; {nearest(leaf, kinds)}")
            if value is None or isinstance(value, list) or value != value or value in (math.inf, -math.inf):
                raise InputError(f"{label}{leaf} must be given, as one finite number")
            with within(f"{label}{leaf}"):
                found[leaf] = checked_array(kinds[leaf], value)
    return found


def _flat(given: Any, name: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        return {} if given is None else {name: given}
    return {
        leaf: value for key, part in given.items() for leaf, value in _flat(part, f"{name}.{key}").items()
    }


def _nested(shape: Shape, name: str, values: dict[str, Any]) -> Any:
    if not isinstance(shape, Record):
        return values[name]
    return tuple(
        _nested(item, f"{name}.{own}", values) for own, item in zip(shape.names, shape.items, strict=True)
    )
