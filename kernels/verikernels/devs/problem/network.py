"""A model flattened into the arrays of layout.py."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verikernels._compiler.value_types import leaves, to_words
from verikernels._runtime.backends import require_memory
from verikernels.devs.problem.atomic import Atomic, Input, Member, Output, members
from verikernels.devs.problem.coupled import Coupled, How
from verikernels.devs.problem.derived import Derived, arguments_of
from verikernels.devs.problem.layout import (
    STREAM,
    WIDE_ROW,
    At,
    Header,
    Of,
    of_class,
    parameter_words,
    queue_words,
    scalar_words,
    shown_words,
)
from verikernels.devs.problem.limits import MOST_CLASSES
from verikernels.devs.problem.wiring import Place, couplings_of, places_of, stream_keys
from verikernels.devs.translation.program import Program, translate
from verikernels.errors import InputError, nearest

_FEW_COUPLINGS = 2**12
"""NumPy transposes this many as soon as SciPy does, and spares a small model its import."""


@dataclass
class Group:
    """All components of one class."""

    cls: Any
    places: list[Place]
    first: int
    averaged: tuple[str, ...] = ()
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Parameters and initial states by leaf, as (variant, component). An axis of 1 holds for all."""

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
        place, shape = self.places[0], tuple[int, ...]()
        while place.parent:
            place, shape = place.parent, (*place.part._shape, *shape)
        return shape if shape and len(self.places) == 1 else (self.count,)


class Piece(NamedTuple):
    group: int
    leaf: str
    components: slice | NDArray[Any]


class Observable(NamedTuple):
    how: How
    time_average: bool
    pieces: list[Piece]


@dataclass(eq=False)
class Network:
    """What `flatten` returns. It keeps its compiled code and its copy on the GPU between runs.

    In a study it may hold many variants of the model, which differ only in their values: see variants.py.
    """

    _groups: list[Group]
    _layout: NDArray[np.int64]
    _graph: NDArray[np.int32]
    _constants: NDArray[np.int64]
    """(variant, word)"""
    _observables: dict[str, Observable]
    _derived: dict[str, Derived]
    _program: Program
    _on_devices: dict[Any, Any] = field(default_factory=dict)

    @property
    def n_components(self) -> int:
        return int(self._layout[At.N_COMPONENTS])

    @property
    def n_couplings(self) -> int:
        """The number of couplings between atomic components. Each path through the hierarchy counts once."""
        return int(self._layout[At.MORE_SLOTS] - self._layout[At.SOURCES])

    def name(self, component: int) -> str:
        """The hierarchical name of a component that a trace numbers."""
        if not 0 <= component < self.n_components:
            raise InputError(f"there is no component {component}; the model has {self.n_components:,}")
        group = next(group for group in self._groups if component < group.first + group.count)
        at = int(np.searchsorted(group.starts, component - group.first, "right")) - 1
        return group.places[at].name(int(component) - group.first - group.starts[at])


def flatten(model: Coupled) -> Network:
    return flatten_places(places_of(model))


def flatten_places(places: list[Place]) -> Network:
    groups = groups_of(places)
    observables = observables_of(places, groups)
    layout, graph, constants = _arrays(places, groups, 1)
    derived = derived_of(places, observables)
    program = translate([(group.cls, group.averaged) for group in groups])
    _mark_chance(groups, program, layout)
    return Network(groups, layout, graph, constants, observables, derived, program)


def with_variants(first: Network, places: list[Place], derived: dict[str, Derived], count: int) -> Network:
    """Make a network again from its places, which now hold the values of `count` variants."""
    groups = [replace(group) for group in first._groups]
    layout, graph, constants = _arrays(places, groups, count)
    _mark_chance(groups, first._program, layout)
    return Network(groups, layout, graph, constants, first._observables, derived, first._program)


def _arrays(places: list[Place], groups: list[Group], n_variants: int) -> tuple[Any, Any, Any]:
    """Give the groups their values, and return the layout, the graph and the constants."""
    layout = np.zeros(of_class(len(groups), 0), np.int64)
    n_components = layout[At.N_COMPONENTS] = sum(group.count for group in groups)
    require_memory(100.0 * n_components, "cpu", f"a model of {n_components:,} components", "make it smaller")
    graph, weights = _graph(places, groups, layout)
    keys = stream_keys(places)
    for group in groups:
        group.values = {leaf: _values(group, leaf) for leaf in group.places[0].values}
        group.values[STREAM] = np.concatenate([keys[place] for place in group.places]).view(np.int64)[None]
    constants = _constants(groups, weights, layout, n_variants)
    _lay_out_memory(groups, layout)
    return layout, graph, constants


def _mark_chance(groups: list[Group], program: Program, layout: NDArray[np.int64]) -> None:
    for at, group in enumerate(groups):
        hears_draws = bool(program.drawing and members(group.cls, Input))
        layout[of_class(at, Of.BY_CHANCE)] = at in program.drawing or hears_draws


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
        groups.append(Group(cls, own, sum(group.count for group in groups)))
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


def observables_of(places: list[Place], groups: list[Group]) -> dict[str, Observable]:
    """Collect the observables, and record in each group which leaves are averaged over time."""
    starts = {
        place: (at, s) for at, g in enumerate(groups) for place, s in zip(g.places, g.starts, strict=False)
    }
    found: dict[str, Observable] = {}
    for place in places:
        for name, values, how, averages in getattr(place.model, "_observations", ()):
            if found.setdefault(name, Observable(how, averages, []))[:2] != (how, averages):
                raise InputError(
                    f"the observable {name} is declared twice, with different values of how or time_average; "
                    "give each its own name"
                )
            holder, leaf, pieces = place.children[values._part._name], values._path, found[name].pieces
            at, start = starts[holder]
            components: Any = slice(start, start + holder.count)
            if values._indices is not None:
                components = start + place.copies(values, values._indices.shape).ravel()
            pieces.append(Piece(at, leaf, components))
            if averages and leaf in shown_words(groups[at].cls):
                groups[at].averaged = tuple(sorted({*groups[at].averaged, leaf}))
    return {name: one._replace(pieces=_joined(one.pieces)) for name, one in found.items()}


def _joined(pieces: list[Piece]) -> list[Piece]:
    """Merge pieces whose slices of components are adjacent."""
    joined: list[Any] = []
    for piece in sorted(pieces, key=lambda one: (*one[:2], getattr(one.components, "start", -1))):
        last, own = joined[-1] if joined else piece, piece.components
        if (
            joined
            and isinstance(own, slice)
            and (*last[:2], getattr(last.components, "stop", -1)) == (*piece[:2], own.start)
        ):
            piece = piece._replace(components=slice(joined.pop().components.start, own.stop))
        joined.append(piece)
    return joined


def derived_of(places: list[Place], observables: dict[str, Observable]) -> dict[str, Derived]:
    found: dict[str, Derived] = {}
    for model in dict.fromkeys(place.model for place in reversed(places)):
        for name, function in getattr(model, "_derived", {}).items():
            known = ["time", *observables, *found]
            if name in known:
                raise InputError(f"the observable {name} is defined twice; rename one")
            for argument, is_required in (arguments := arguments_of(function)):
                if argument not in known and is_required:
                    raise InputError(
                        f"{name}: there is no observable '{argument}'; {nearest(argument, known)}"
                    )
            found[name] = Derived(arguments, [function], np.zeros(1, np.int64))
    if "time" in observables:
        raise InputError("an observable cannot be called time; rename it")
    return found


def _values(group: Group, leaf: str) -> NDArray[Any]:
    given = [_given(place, leaf) for place in group.places]
    if all(array.shape[1] == 1 and array.tobytes() == given[0].tobytes() for array in given):
        return given[0]
    pairs = zip(given, group.places, strict=True)
    tiled = [np.tile(array, place.count // max(array.shape[1], 1)) for array, place in pairs]
    return _side_by_side(tiled, max(map(len, tiled)))


def _side_by_side(arrays: list[NDArray[Any]], n_rows: int) -> NDArray[Any]:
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


def _graph(places: list[Place], groups: list[Group], layout: NDArray[np.int64]) -> tuple[Any, Any]:
    """Build the array `g` and the couplings' weights, and record the sections of `g` in the layout."""
    numbers, owners, limits = _number_ports(places, groups, layout)
    sources, targets, weights = couplings_of(places, numbers >= 0)
    rows = numbers[targets]
    if ((rows[1:] < rows[:-1]) | ((rows[1:] == rows[:-1]) & (sources[1:] < sources[:-1]))).any():
        order = np.argsort(rows.astype(np.int64) << 32 | sources, kind="stable")
        sources, rows, weights = sources[order], rows[order], weights[order]
    first = np.searchsorted(rows, np.arange(len(owners) + 1, dtype=np.int32)).astype(np.int32)
    outboxes, is_wide, n_couplings = numbers[sources], np.diff(first) > WIDE_ROW, len(rows)
    del sources, targets, rows
    couplings = np.arange(n_couplings, dtype=np.int32) if is_wide.any() else np.zeros(n_couplings, bool)
    first_target, inboxes, onward = _transposed(first, outboxes, couplings, len(limits))
    if (n_slots := int(limits.sum())) >= 2**31:
        raise InputError(
            f"the output ports' limits add up to {n_slots:,}, but must stay below 2**31; lower them"
        )
    sections = {
        At.FIRST_COUPLING: first,
        At.SOURCES: outboxes,
        At.MORE_SLOTS: len(limits) + np.cumsum(limits - 1) - limits,
        At.FIRST_TARGET: first_target,
        At.TARGETS: owners[inboxes],
        At.WIDE_COUPLINGS: np.where(is_wide[inboxes], onward, -1) if is_wide.any() else first[:0],
    }
    layout[[*sections]] = np.cumsum([0, *map(len, sections.values())])[:-1]
    layout[At.N_SLOTS], layout[At.N_MARKS] = n_slots, n_couplings // 32 + 1 if is_wide.any() else 0
    return np.concatenate([*sections.values()], dtype=np.int32), weights


def _transposed(first: Any, columns: Any, values: Any, n_columns: int) -> tuple[Any, Any, Any]:
    """Turn compressed sparse rows into columns, with duplicates and zeros: their starts, rows and values."""
    if len(columns) <= _FEW_COUPLINGS:
        order = np.argsort(columns, kind="stable")
        rows = np.repeat(np.arange(len(first) - 1), np.diff(first))
        return np.searchsorted(columns[order], np.arange(n_columns + 1)), rows[order], values[order]
    from scipy.sparse import csr_array

    found = csr_array((values, columns, first), (len(first) - 1, n_columns)).tocsc()
    return found.indptr, found.indices, found.data


def _number_ports(
    places: list[Place], groups: list[Group], layout: NDArray[np.int64]
) -> tuple[Any, Any, Any]:
    """Return each node's row or outbox (or -1), each row's component, and each outbox's limit."""
    numbers = np.full(sum(place.count * len(place.ports) for place in places), -1, np.int32)
    owners, limits, n_rows, n_outboxes = [numbers[:0]], [np.empty(0, np.int64)], 0, 0
    for at, group in enumerate(groups):
        n_in, outputs = len(members(group.cls, Input)), members(group.cls, Output)
        facts = {Of.FIRST: group.first, Of.COUNT: group.count, Of.FIRST_ROW: n_rows, Of.N_INPUTS: n_in}
        for name, value in (facts | {Of.FIRST_OUTBOX: n_outboxes, Of.N_OUTPUTS: len(outputs)}).items():
            layout[of_class(at, name)] = value
        owners.append(np.repeat(np.arange(group.first, group.first + group.count, dtype=np.int32), n_in))
        limits.append(np.tile(np.array([port.limit for port in outputs], np.int64), group.count))
        for place in group.places:
            n, n_out = place.count, len(outputs)
            own = numbers[place.first_node :][: n * (n_in + n_out)].reshape(n, n_in + n_out)
            own[:, :n_in] = np.arange(n_rows, n_rows := n_rows + n * n_in).reshape(n, n_in)
            own[:, n_in:] = np.arange(n_outboxes, n_outboxes := n_outboxes + n * n_out).reshape(n, n_out)
    return numbers, np.concatenate(owners), np.concatenate(limits)


def _constants(
    groups: list[Group], weights: NDArray[np.float64], layout: NDArray[np.int64], n_variants: int
) -> NDArray[np.int64]:
    words = [to_words(weights).T]
    if (words[0] == words[0][:, :1]).all():
        words[0] = words[0][:, :1]
    else:
        layout[At.WEIGHT_MASK] = -1
    for at, group in enumerate(groups):
        arrays = [group.values[leaf] for leaf in parameter_words(group.cls)]
        count = group.count if any(array.shape[1] != 1 for array in arrays) else 1
        layout[of_class(at, Of.PARAMETERS)] = sum(one.shape[1] for one in words)
        layout[of_class(at, Of.PARAMETER_COUNT)] = count
        words += [np.broadcast_to(to_words(array), (len(array), count)) for array in arrays]
    return _side_by_side(words, n_variants)


def _lay_out_memory(groups: list[Group], layout: NDArray[np.int64]) -> None:
    """Place the sections of `m` before the engine's scratch, each aligned to a GPU's sector of 4 words."""
    ports = [port for group in groups for port in members(group.cls, Output)]
    n, n_leaves = layout[At.N_COMPONENTS], max((len(leaves(port.shape)) for port in ports), default=0)
    sizes: dict[int, int] = {
        At.NEXT_TIMES: -(-max(n, 1) // 32) * 32,
        At.LAST_TIMES: n,
        At.STAMPS: layout[At.FIRST_TARGET] - layout[At.MORE_SLOTS],
        At.MESSAGES: n_leaves * layout[At.N_SLOTS],
        At.MARKS: 3 * layout[At.N_MARKS],
    }
    for at, group in enumerate(groups):
        each = len(scalar_words(group.cls, group.averaged)) + sum(queue_words(group.cls).values())
        sizes[of_class(at, Of.STATES)] = each * group.count
    layout[[*sizes, At.SCRATCH]] = np.cumsum(-(-np.array([len(Header), *sizes.values()]) // 4) * 4)
    layout[At.N_LEAVES] = n_leaves
