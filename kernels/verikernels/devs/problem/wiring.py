"""Resolves nested models into atomic parts, and into direct couplings between their ports."""

import math
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.backends import require_memory
from verikernels._runtime.splitmix import draw
from verikernels.devs.problem.atomic import Atomic, Input, Output, members
from verikernels.devs.problem.coupled import Coupled, Coupling, Part, Selection
from verikernels.devs.problem.limits import MOST_COMPONENTS, MOST_COUPLINGS
from verikernels.errors import InputError

_BYTES_PER_COUPLING = 64


@dataclass(eq=False)
class Place:
    """A part at one position in the hierarchy. It has one copy for each copy of its parent."""

    parent: "Place | None"
    part: Part
    count: int
    first_node: int
    """Each port of each copy is a node, in the order in which parts were added."""
    ports: list[str]
    children: dict[str, "Place"]
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    """An atomic part's leaves. The first axis has one entry for each variant of the model, or one for all."""
    couplings: list[Coupling] = field(default_factory=list)
    """A coupled part's couplings. Their weights have the variants along a last axis."""

    @property
    def model(self) -> Any:
        return self.part._model

    def name(self, copy: int | None = None) -> str:
        place, levels = self, list[str]()
        while place.parent:
            part, index = place.part, ""
            if copy is not None and part._shape:
                copy, own = divmod(copy, math.prod(part._shape))
                index = str((np.array(np.unravel_index(own, part._shape)) + part._origin).tolist())
            place, levels = place.parent, [part._name + index, *levels]
        return ".".join(levels)

    def copies(self, selection: Selection, shape: tuple[int, ...]) -> NDArray[Any]:
        """Number the selected components in every copy of this place, as a (copy, selected) array."""
        own = np.broadcast_to(selection._flat(), shape).reshape(1, -1)
        if selection._part is None:
            return own + np.arange(self.count, dtype=np.int32)[:, None]
        return own + np.arange(self.count, dtype=np.int32)[:, None] * math.prod(selection._part._shape)


class Couplings(NamedTuple):
    sources: NDArray[Any]
    targets: NDArray[Any]
    weights: NDArray[np.float64]
    """(coupling, variant)"""

    def where(self, chosen: NDArray[Any]) -> "Couplings":
        return Couplings(*(array[chosen] for array in self))


def places_of(model: Coupled) -> list[Place]:
    """List the model itself and then all its parts, depth first."""
    places: list[Place] = []
    waiting: list[tuple[Place | None, Part]] = [(None, Part(model, "", model, ()))]
    n_nodes = n_components = 0
    while waiting:
        parent, part = waiting.pop()
        inner, count = part._model, (parent.count if parent else 1) * math.prod(part._shape)
        if isinstance(inner, Coupled):
            ports = [*inner._ports]
        else:
            ports = [port.name for kind in (Input, Output) for port in members(type(inner), kind)]
        places.append(place := Place(parent, part, count, n_nodes, ports, {}))
        n_nodes, n_components = n_nodes + count * len(ports), n_components + count * isinstance(inner, Atomic)
        if max(n_components, count, n_nodes // 4) > MOST_COMPONENTS:
            raise InputError(
                f"with {place.name()}, the model has over {MOST_COMPONENTS:,} components or 2**30 ports"
            )
        if parent:
            parent.children[part._name] = place
        if isinstance(inner, Atomic):
            place.values = {leaf: np.atleast_1d(value)[None] for leaf, value in inner._initial.items()}
        else:
            place.couplings = [one._replace(weight=one.weight[..., None]) for one in inner._couplings]
            while parent and parent.model is not inner:
                parent = parent.parent
            if parent:
                raise InputError(f"{place.name()} contains itself; add another devs.Coupled there")
            waiting += [(place, child) for child in reversed(inner._parts.values())]
    return places


def stream_keys(places: list[Place]) -> dict[Place, NDArray[np.uint64]]:
    """Hash each component's full name, so that its random numbers do not depend on the other components."""
    keys = {places[0]: np.zeros(1, np.uint64)}
    for place in places[1:]:
        named = np.frombuffer(blake2b(place.part._name.encode(), digest_size=8).digest(), "<u8")
        above = draw(keys[place.parent or place], named)
        keys[place] = draw(above[:, None], np.arange(math.prod(place.part._shape), dtype=np.uint64)).ravel()
    return keys


def couplings_of(places: list[Place], is_atomic: NDArray[np.bool_]) -> Couplings:
    """Find one coupling for each path between atomic ports. `is_atomic` has a flag for each node."""
    declared = [(place, one) for place in places for one in place.couplings]
    n_variants = max((one.weight.shape[-1] for _, one in declared), default=1)
    _require_room(sum(place.count * math.prod(one.shape) for place, one in declared))
    all_given = _joined(
        [
            Couplings(
                _nodes(place, one.source, one.shape),
                _nodes(place, one.target, one.shape),
                np.broadcast_to(one.weight, (place.count, *one.shape, n_variants)).reshape(-1, n_variants),
            )
            for place, one in declared
        ]
    )
    if is_atomic.all():
        return all_given
    front, relays = (all_given.where(is_atomic[all_given.sources] == flag) for flag in (True, False))
    relays, done = relays.where(np.argsort(relays.sources, kind="stable")), []
    while len(front.sources):
        done.append(front.where(arrived := is_atomic[front.targets]))
        front = front.where(~arrived)
        low, high = (np.searchsorted(relays.sources, front.targets, side) for side in ("left", "right"))
        counts = high - low
        _require_room(int(counts.sum()) + sum(len(one.sources) for one in done))
        front = front.where(np.repeat(np.arange(len(counts)), counts))
        onward = relays.where(np.arange(len(front.sources)) + np.repeat(high - np.cumsum(counts), counts))
        front = Couplings(front.sources, onward.targets, front.weights * onward.weights)
    return _joined(done)


def _nodes(place: Place, selection: Selection, shape: tuple[int, ...]) -> NDArray[Any]:
    holder = place.children[selection._part._name] if selection._part else place
    nodes = place.copies(selection, shape)
    nodes *= len(holder.ports)
    nodes += holder.first_node + holder.ports.index(selection._member.name)
    return nodes.ravel()


def _joined(pieces: list[Couplings]) -> Couplings:
    if not pieces:
        return Couplings(np.empty(0, np.int32), np.empty(0, np.int32), np.empty((0, 1)))
    return pieces[0] if len(pieces) == 1 else Couplings(*map(np.concatenate, zip(*pieces, strict=True)))


def _require_room(count: int) -> None:
    if count > MOST_COUPLINGS:
        raise InputError(f"the model has {count:,} couplings or more, and the limit is {MOST_COUPLINGS:,}")
    require_memory(_BYTES_PER_COUPLING * count, "cpu", f"a model of {count:,} couplings", "make it smaller")
