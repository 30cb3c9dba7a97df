"""Finding which outputs are missing, and counting the answers that are NaN."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from verikernels.interface import Kernel, Output, load_kernel
from verikernels.parameters import ABSENT, Column, Points, rows_by_code
from verisweep.store.missing import choose_fill
from verisweep.store.shards import StoredArray, fill_value


def is_marked_absent(values: Column) -> Column:
    """Where a built-in kernel says that a point has no such output. A user's integers are all answers."""
    return np.asarray(values == ABSENT) if values.dtype == np.int64 else np.zeros(values.shape, bool)


class Answers:
    """The outputs of a study's points, as their shards hold them."""

    def __init__(
        self,
        kernel: Kernel,
        is_built_in: bool,
        places: Points,
        answered: Column,
        scalars: Points,
        arrays: Mapping[str, list[StoredArray]],
    ) -> None:
        """`answered` says for each point whether its shard has outputs for it."""
        self._kernel, self._is_built_in, self._answered = kernel, is_built_in, answered
        self._rows, self._points = places["row"], rows_by_code(places["source"])
        self._scalars, self._arrays = scalars, arrays

    def missing(self, name: str) -> Column:
        """The points that lack this scalar output."""
        return ~self._answered | (is_marked_absent(self._scalars[name]) & self._is_built_in)

    def fill(self, name: str, is_needed: bool) -> Any:
        """What marks the missing entries of this output in results.h5, or None if nothing need."""
        dtype = np.dtype(self._kernel.outputs[name].dtype)
        if dtype.kind == "f" or self._is_built_in:
            return fill_value(dtype) if is_needed else None
        return choose_fill(dtype, lambda: self._values(name), is_needed)

    def nan_warnings(self, has_answer: Column) -> list[str]:
        """A line for each output that is NaN at any of the points that have an answer."""
        warnings = []
        for name, output in self._kernel.outputs.items():
            if self._may_hold_unmeant_nan(name, output) and (n := self._has_nan(name)[has_answer].sum()):
                verb = "has NaN entries" if output.dims else "is NaN"
                warnings.append(f"{name} {verb} at {n:,} of {has_answer.sum():,} answered point(s)")
        return warnings

    def _may_hold_unmeant_nan(self, name: str, output: Output) -> bool:
        """In a built-in kernel's own outputs, NaN means that the output does not apply to the point."""
        is_users = not self._is_built_in or (
            self._kernel.runs_user_code and name not in load_kernel(self._kernel.name).outputs
        )
        is_stored = name in self._scalars or name in self._arrays
        return is_users and is_stored and np.dtype(output.dtype).kind == "f"

    def _values(self, name: str) -> Iterator[Column]:
        if name in self._scalars:
            yield self._scalars[name][self._answered]
            return
        for stored, points in zip(self._arrays[name], self._points, strict=True):
            for _, values in stored.entries(self._rows[points]):
                yield values

    def _has_nan(self, name: str) -> Column:
        if name in self._scalars:
            return np.isnan(self._scalars[name])
        found = np.zeros(len(self._rows), bool)
        for stored, points in zip(self._arrays[name], self._points, strict=True):
            by_row = np.zeros(len(stored.shapes), bool)
            for rows, values in stored.entries(self._rows[points]):
                by_row[rows[np.isnan(values)]] = True
            found[points] = by_row[self._rows[points]]
        return found
