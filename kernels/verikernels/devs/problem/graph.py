"""The array `g` of layout.py: the couplings from each outbox, and those to each row."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verikernels._compiler.value_types import Shape
from verikernels.devs.members.base import members
from verikernels.devs.members.ports import Input, Output
from verikernels.devs.problem.groups import Group
from verikernels.devs.problem.layout import WIDE_ROW, At, Of, of_class
from verikernels.devs.problem.wiring import Place, couplings_of
from verikernels.errors import InputError

_FEW_COUPLINGS = 2**12
"""NumPy transposes this many as soon as SciPy does, and spares a small model its import."""


class Exits(NamedTuple):
    """The paths to one output port of the whole model."""

    shape: Shape
    is_array: bool
    outboxes: NDArray[Any]
    entries: NDArray[Any]
    """For an array of ports, the index at which each path ends."""


def graph_of(
    places: list[Place], groups: list[Group], layout: NDArray[np.int64]
) -> tuple[Any, Any, dict[str, Exits]]:
    """Build `g`, the couplings' weights and the exits, and record the sections of `g` in the layout."""
    numbers, owners, limits = _number_ports(places, groups, layout)
    top, is_end = places[0], numbers >= 0
    own = {name: top.ports[name] for name, port in top.model._ports.items() if isinstance(port, Output)}
    for nodes in own.values():
        is_end[nodes.start : nodes.stop] = True
    found, exits = couplings_of(places, is_end), {}
    for name, nodes in own.items():
        leaving = found.where((found.targets >= nodes.start) & (found.targets < nodes.stop))
        port = top.model._ports[name]
        exits[name] = Exits(
            port.shape, port.size is not None, numbers[leaving.sources], leaving.targets - nodes.start
        )
    sources, targets, weights = found.where(found.targets >= top.n_ports) if own else found
    del found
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
    return np.concatenate([*sections.values()], dtype=np.int32), weights, exits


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
    numbers = np.full(sum(place.count * place.n_ports for place in places), -1, np.int32)
    owners, limits, n_rows, n_outboxes = [numbers[:0]], [np.empty(0, np.int64)], 0, 0
    for at, group in enumerate(groups):
        inputs, outputs = group.ports(Input), group.ports(Output)
        n_in, n_out = (sum(map(len, ports.values())) for ports in (inputs, outputs))
        facts = {Of.FIRST: group.first, Of.COUNT: group.count, Of.FIRST_ROW: n_rows, Of.N_INPUTS: n_in}
        for fact, value in (facts | {Of.FIRST_OUTBOX: n_outboxes, Of.N_OUTPUTS: n_out}).items():
            layout[of_class(at, fact)] = value
        owners.append(np.repeat(np.arange(group.first, group.first + group.count, dtype=np.int32), n_in))
        each = np.array([port.limit for port in members(group.cls, Output)], np.int64)
        limits.append(np.tile(np.repeat(each, [*map(len, outputs.values())] or 0), group.count))
        for place in group.places:
            n = place.count
            own = numbers[place.first_node :][: n * place.n_ports].reshape(n, place.n_ports)
            rows = np.arange(n_rows, n_rows := n_rows + n * n_in).reshape(n, n_in)
            outboxes = np.arange(n_outboxes, n_outboxes := n_outboxes + n * n_out).reshape(n, n_out)
            for name, nodes in place.ports.items():
                numbered, first = (
                    (rows, inputs[name].start) if name in inputs else (outboxes, outputs[name].start)
                )
                own[:, nodes.start : nodes.stop] = numbered[:, first : first + len(nodes)]
    return numbers, np.concatenate(owners), np.concatenate(limits)
