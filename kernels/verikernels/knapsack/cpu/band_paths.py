"""The paths of band_counts.py. A path stands for all sets with its count in each band."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Layer = tuple[Integers, Integers, Integers]
"""The edges through one band, by rising child: their parents, their numbers of items and their children."""
Sum = tuple[int, int, Any]
"""Some items' weight and profit, and the items in nested tuples."""
Entry = TypeVar("Entry", bound=tuple[Any, ...])

_MOST_EDGES, _MOST_SUMS = 2**29, 2**19
"""The edges of all passes, and the sums of all lists, after which the method gives up."""
_LAYER_EDGES = 2**11
"""A pass through a band takes as long as this many more edges."""


class GaveUpError(Exception):
    """The method does not suit the items."""


@dataclass
class Work:
    deadline_s: float
    edges: int = 0
    sums: int = 0

    def spend(self, edges: int = 0, sums: int = 0) -> None:
        self.edges, self.sums = self.edges + edges, self.sums + sums
        if self.edges > _MOST_EDGES or self.sums > _MOST_SUMS:
            raise GaveUpError
        if time.perf_counter() > self.deadline_s:
            raise TimeoutError


class Band(NamedTuple):
    """Items of nearly equal weight, the lightest first."""

    items: Integers
    profits: Integers
    weights: Integers

    def reduced(self, lam: float) -> Floats:
        """Return each p - λ·w. An infinite price asks for the lightest items."""
        return self.profits - lam * self.weights if lam < np.inf else -self.weights.astype(float)

    def gains(self, lam: float) -> Floats:
        """Return the greatest reduced profit of 0, 1, 2 ... items."""
        return np.append(0, np.sort(self.reduced(lam))[::-1].cumsum())

    def subsets(self, count: int, lam: float, slack: float, work: Work) -> list[Sum]:
        """List the undominated sets of `count` items that lose at most `slack` against the best of them."""
        reduced = self.reduced(lam)
        order = np.argsort(-reduced, kind="stable")
        edge = reduced[order[min(count, len(order) - 1)]]
        is_in, losses = np.arange(len(order)) < count, abs(reduced[order] - edge)
        fixed = order[is_in & (losses > slack)]
        start = (
            int(self.weights[fixed].sum()),
            int(self.profits[fixed].sum()),
            (*self.items[fixed].tolist(),),
        )
        # By the number of items still to take, each set with its loss.
        lists, free = {count - len(fixed): [(*start, 0.0)]}, np.flatnonzero(losses <= slack).tolist()
        for done, at in enumerate(free, 1):
            item, profit, weight = (int(own[order[at]]) for own in self)
            if_out, if_in = (float(losses[at]), 0.0) if is_in[at] else (0.0, float(losses[at]))
            longer: dict[int, list[tuple[int, int, Any, float]]] = {}
            for due, own in lists.items():
                work.spend(sums=len(own))
                if due <= len(free) - done:
                    longer.setdefault(due, []).extend((*one[:3], one[3] + if_out) for one in own)
                if due:
                    more = (
                        (w + weight, p + profit, (items, item), loss + if_in) for w, p, items, loss in own
                    )
                    longer.setdefault(due - 1, []).extend(more)
            lists = {
                due: _undominated([one for one in own if one[3] <= slack]) for due, own in longer.items()
            }
        return [one[:3] for one in lists.get(0, [])]


class Chosen(NamedTuple):
    items: Integers
    profit: int
    weight: int
    counts: tuple[int, ...] = ()
    """The number of items from each band, for a set that is a longest path."""


class Paths(NamedTuple):
    bands: list[Band]
    layers: list[Layer]
    sizes: list[int]
    """The number of nodes before each band, and after the last."""
    work: Work

    def longest(self, lam: float) -> list[Floats]:
        """Return the longest path in p - λ·w to each node."""
        lengths = [np.zeros(1)]
        for band, (parents, counts, children), size in zip(
            self.bands, self.layers, self.sizes[1:], strict=True
        ):
            self.work.spend(len(parents) + size + _LAYER_EDGES)
            own = np.full(size, -np.inf)
            np.maximum.at(own, children, lengths[-1][parents] + band.gains(lam)[counts])
            lengths.append(own)
        return lengths

    def _onwards(self, lam: float, ends: NDArray[np.bool_]) -> list[Floats]:
        """Return the longest path from each node to one of the flagged last nodes."""
        lengths = [np.where(ends, 0.0, -np.inf)]
        for band, (parents, counts, children), size in reversed(
            [*zip(self.bands, self.layers, self.sizes, strict=False)]
        ):
            own = np.full(size, -np.inf)
            np.maximum.at(own, parents, lengths[0][children] + band.gains(lam)[counts])
            lengths.insert(0, own)
        return lengths

    def narrowed(self, lam: float, least: float, ends: NDArray[np.bool_]) -> "Paths":
        """Keep the edges on paths of at least this length to the flagged last nodes, whose numbers stay."""
        before, after, layers = self.longest(lam), self._onwards(lam, ends), []
        for at, (band, (parents, counts, children)) in enumerate(zip(self.bands, self.layers, strict=True)):
            kept = before[at][parents] + band.gains(lam)[counts] + after[at + 1][children] >= least
            layers.append((parents[kept], counts[kept], children[kept]))
        return self._replace(layers=layers)

    def split(self, at: int, count: int) -> list["Paths"]:
        """Return the paths that take at most `count` items from a band, and the others."""
        is_few = self.layers[at][1] <= count
        parts = (tuple(own[kept] for own in self.layers[at]) for kept in (is_few, ~is_few))
        return [
            self._replace(layers=[*self.layers[:at], (a, b, c), *self.layers[at + 1 :]]) for a, b, c in parts
        ]

    def best_set(self, lam: float, node: int) -> Chosen | None:
        """Return the set with the greatest p - λ·w that ends at this last node, if any does."""
        lengths, items, profit, weight = self.longest(lam), [], 0, 0
        if lengths[-1][node] == -np.inf:
            return None
        for at in reversed(range(len(self.bands))):
            band, (parents, counts, children) = self.bands[at], self.layers[at]
            edges = slice(*np.searchsorted(children, [node, node + 1]))
            edge = edges.start + (lengths[at][parents[edges]] + band.gains(lam)[counts[edges]]).argmax()
            own, node = np.argsort(-band.reduced(lam), kind="stable")[: counts[edge]], parents[edge]
            items.append(band.items[own])
            profit, weight = profit + int(band.profits[own].sum()), weight + int(band.weights[own].sum())
        return Chosen(np.concatenate(items), profit, weight, tuple(map(len, items[::-1])))

    def sets(self, lam: float, least: float, node: int, capacity: int) -> list[Chosen]:
        """List the best set, if any, that fits, ends at this node, and has p - λ·w >= `least`."""
        ends = np.arange(self.sizes[-1]) == node
        paths = self.narrowed(lam, least, ends)
        after = paths._onwards(lam, ends)
        slack, lists = after[0][0] - least, dict[int, list[Sum]]({0: [(0, 0, ())]})
        for band, layer, onwards in zip(self.bands, paths.layers, after[1:], strict=True):
            subsets = {k: band.subsets(k, lam, slack, self.work) for k in np.unique(layer[1]).tolist()}
            longer: dict[int, list[Sum]] = {}
            for parent, count, child in zip(*(own.tolist() for own in layer), strict=True):
                due, own = least - float(onwards[child]), lists.get(parent, [])
                self.work.spend(sums=1 + len(own) * len(subsets[count]) // 2)
                longer.setdefault(child, []).extend(
                    (w + more_w, p + more_p, (items, more))
                    for w, p, items in own
                    for more_w, more_p, more in subsets[count]
                    if w + more_w <= capacity and p + more_p - lam * (w + more_w) >= due
                )
            lists = {child: _undominated(own) for child, own in longer.items()}
        return [Chosen(_flat(items), p, w) for w, p, items in lists.get(node, [])[-1:]]


def _flat(nested: Any) -> Integers:
    items, waiting = list[int](), [nested]
    while waiting:
        if isinstance(one := waiting.pop(), tuple):
            waiting += one
        else:
            items.append(one)
    return np.array(items, np.int64)


def _undominated(sums: list[Entry]) -> list[Entry]:
    kept: list[Entry] = []
    for one in sorted(sums, key=lambda one: (one[0], -one[1])):
        if not kept or one[1] > kept[-1][1]:
            kept.append(one)
    return kept
