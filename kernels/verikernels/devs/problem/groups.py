"""A model's components, gathered class by class, with their values."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels.devs.members.base import Member, members
from verikernels.devs.members.ports import Port
from verikernels.devs.problem.atomic import Atomic
from verikernels.devs.problem.layout import Watched
from verikernels.devs.problem.limits import MOST_CLASSES
from verikernels.devs.problem.wiring import Place
from verikernels.errors import InputError


@dataclass
class Group:
    """All components of one class."""

    cls: Any
    places: list[Place]
    first: int
    title: str
    """The class's name, with a number if an earlier class has the same."""
    watched: Watched = field(default_factory=Watched)
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Parameters and initial states by leaf, as (variant, component). An axis of 1 holds for all."""
    _ports: dict[type[Port], dict[str, range]] = field(default_factory=dict)

    @cached_property
    def starts(self) -> list[int]:
        """The index of each place's first component within the group, followed by the total."""
        return np.cumsum([0, *(place.count for place in self.places)]).tolist()

    @property
    def count(self) -> int:
        return self.starts[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in which the components were added, outer parts first. Several parts give one row."""
        shape = tuple(size for level in self.places[0].levels for size in level[1])
        return shape if shape and len(self.places) == 1 else (self.count,)

    def ports(self, kind: type[Port]) -> dict[str, range]:
        """Number a component's inputs or outputs. An array has as many numbers as its longest part needs."""
        if kind not in self._ports:
            self._ports[kind], first = {}, 0
            for port in members(self.cls, kind):
                length = 1 if port.size is None else max(len(place.ports[port.name]) for place in self.places)
                self._ports[kind][port.name] = range(first, first := first + length)
        return self._ports[kind]

    def watch(self, aspect: str, entry: Any) -> None:
        """Add an entry to one field of `watched`."""
        changes: Any = {aspect: tuple(sorted({*getattr(self.watched, aspect), entry}))}
        self.watched = self.watched._replace(**changes)


def groups_of(places: list[Place]) -> list[Group]:
    by_class: dict[type[Atomic], list[Place]] = {}
    for place in places:
        if isinstance(place.model, Atomic):
            _require_keywords(place)
            by_class.setdefault(type(place.model), []).append(place)
    if len(by_class) > MOST_CLASSES:
        raise InputError(f"the model has {len(by_class)} atomic classes, and the limit is {MOST_CLASSES}")
    if len(kinds := {cls.ticks: cls.__name__ for cls in by_class}) > 1:
        raise InputError(
            f"{kinds[True]} has ticks = True, but {kinds[False]} does not; set it in all or none"
        )
    groups: list[Group] = []
    for cls, own in by_class.items():
        n_namesakes = sum(group.cls.__name__ == cls.__name__ for group in groups)
        title = f"{cls.__name__}{n_namesakes + 1 if n_namesakes else ''}"
        groups.append(Group(cls, own, sum(group.count for group in groups), title))
    return groups


def _require_keywords(place: Place) -> None:
    """Refuse attributes that were set on an instance. A run sees only the values of its keywords."""
    cls = type(place.model)
    for name, value in vars(place.model).items():
        if isinstance(value, Member):
            raise InputError(f"{place.name()}: declare {name} in the body of the class {cls.__name__}")
        if hasattr(cls, name):
            raise InputError(
                f"{place.name()}: {name} is set on the instance, which a run does not see; "
                f"give a parameter or state by keyword, as in {cls.__name__}({name}=...)"
            )


def values_of(group: Group, leaf: str) -> NDArray[Any]:
    """Join the values that the group's places have for a leaf."""
    given = [_given(place, leaf) for place in group.places]
    if all(array.shape[1] == 1 and array.tobytes() == given[0].tobytes() for array in given):
        return given[0]
    pairs = zip(given, group.places, strict=True)
    tiled = [np.tile(array, place.count // max(array.shape[1], 1)) for array, place in pairs]
    return side_by_side(tiled, max(map(len, tiled)))


def side_by_side(arrays: list[NDArray[Any]], n_rows: int) -> NDArray[Any]:
    """Join arrays that have `n_rows` rows, or one row for all."""
    joined = np.empty((n_rows, sum(array.shape[1] for array in arrays)), arrays[0].dtype)
    return np.concatenate([np.broadcast_to(one, (n_rows, one.shape[1])) for one in arrays], 1, joined)


def _given(place: Place, leaf: str) -> NDArray[Any]:
    """A leaf's values by variant: a single one, one for each of the part's components, or one per copy."""
    variants, shape = place.values[leaf], place.part._shape
    array = variants[0]
    if array.size not in (1, math.prod(shape), place.count):
        raise InputError(
            f"{place.name()}: {leaf} has {array.size:,} values for {math.prod(shape):,} component(s)"
        )
    if array.ndim > 1 and len(shape) > 1 and array.size > 1 and array.shape[-len(shape) :] != shape:
        raise InputError(
            f"{place.name()}: {leaf} has the shape {array.shape}, but the part has the shape {shape}"
        )
    return variants.reshape(len(variants), -1)
