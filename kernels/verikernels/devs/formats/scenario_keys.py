"""The keys of Cadmium's scenario files, as celldevs/core/config.hpp and grid/config.hpp of version 2 say."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator

from verikernels._parameters.nested_input import Strict
from verikernels.devs.problem.grids import Coordinates, Neighbors


class _AsInCadmium(Strict):
    """Cadmium ignores unknown keys, such as `viewer`. So does this, unless one looks misspelt."""

    @model_validator(mode="before")
    @classmethod
    def _without_foreign_keys(cls, given: Any) -> Any:
        def is_ours(key: str) -> bool:
            return key in cls.instead or bool(get_close_matches(key.lower(), cls.model_fields, cutoff=0.7))

        if not isinstance(given, Mapping):
            return given
        return {key: value for key, value in given.items() if key in cls.model_fields or is_ours(key)}


class Space(_AsInCadmium):
    shape: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=16)
    origin: Coordinates | None = None
    wrapped: bool = False


class File(_AsInCadmium):
    instead: ClassVar = dict.fromkeys(("origin", "wrapped"), "put it under scenario")
    scenario: Space | None = None
    cells: dict[str, dict[str, Any]]


class FileNeighbors(_AsInCadmium, Neighbors):
    instead: ClassVar = {"radius": "did you mean 'range'?", "weight": "did you mean 'vicinity'?"}


class Cells(_AsInCadmium):
    instead: ClassVar = {"delay_type": "did you mean 'delay'?"}
    delay: str | None = None
    model: str | None = None
    cell_type: str = "default"
    """What Cadmium called `model` at first."""
    state: Any = None
    config: Any = None
    eic: list[tuple[str, str]] = Field([])
    eoc: list[str] = Field([])


class GridCells(Cells):
    neighborhood: list[FileNeighbors] = Field([])
    cell_map: list[Coordinates] = Field([])


class NamedCell(Cells):
    neighborhood: dict[str, Any] = Field({})


def is_version_1(content: Any) -> bool:
    if not isinstance(content, dict):
        return False
    space = content.get("scenario")
    has_defaults = isinstance(space, dict) and any(key.startswith("default_") for key in space)
    return has_defaults or isinstance(content.get("cells"), list) or ("shape" in content and space is None)
