"""What a study adds to its kernel's answers: its own outputs, a search's findings, means and indices."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import h5py
import numpy as np

from verikernels.errors import InputError, nearest
from verikernels.interface import Kernel, in_results
from verikernels.parameters import Column, Points, count, describe, first_rows, is_absent, take
from verisweep.engine.collect import means, sobol_indices
from verisweep.engine.collect.publishing import Publisher, changed_texts
from verisweep.engine.collect.values import stored_values
from verisweep.store.files import Folder
from verisweep.store.missing import is_filled
from verisweep.store.plans import Plan
from verisweep.store.results_writer import ResultsGroup
from verisweep.study.questions.measures import read_measures
from verisweep.study.sweep import DESIGN_ROW

_NOTE = "note"


def with_search_states(plan: Plan, states: Points, publisher: Publisher) -> Points:
    """An answer whose search did not converge has the status `limit`. A search's note leads the message."""
    if not (found := plan.tables.get("found")):
        return states
    is_limited = (found["search_converged"] == 0) & (states["status"] == "ok")
    notes = changed_texts(found[_NOTE], publisher.message)
    joined = np.where((notes != "") & (states["message"] != ""), notes + "; ", notes) + states["message"]
    return states | {
        "status": np.where(is_limited, "limit", states["status"]).astype(object),
        "message": joined,
    }


@dataclass
class Additions:
    """Adds to a results file that has the kernel's parameters and outputs."""

    file: h5py.File
    root: ResultsGroup
    plan: Plan
    warnings: list[str]
    columns: Points = field(default_factory=dict)
    """Those that it has added to the root, other than the free names."""
    tables: dict[str, Points] = field(default_factory=dict)
    """Those that are also to be written as CSV files, by name."""

    def add_columns(self, folder: Folder, kernel: Kernel) -> None:
        added, found = self.plan.header.added, self.plan.tables.get("found", {})
        for name in added.free_names:
            self._add(name, self.plan.tables["own"][name], "A name of the study's own")
            self.columns.pop(name, None)
        for name, column in self._own_outputs(folder, kernel).items():
            self._add(name, column, str(added.outputs[name]))
        for name in (name for name in found if name != _NOTE):
            self._add(name, found[name], added.descriptions[f"found/{name}"])
        attributes = {"free_names": added.free_names, "added": self.columns, "searched": added.searched}
        attributes["precise"] = added.precise
        self.file.attrs.update({key: " ".join(names) for key, names in attributes.items() if names})
        for name in (name for name in self.plan.tables if name not in ("own", "found")):
            table = self.plan.tables[name]
            self._add_group(name, table, {key: added.descriptions[f"{name}/{key}"] for key in table})

    def _add(self, name: str, column: Column, description: str) -> None:
        if name in self.file:
            self.warnings.append(
                f"the study's {name} is not stored, since the kernel returns one too; rename either"
            )
            return
        self.root.add_column(name, column, description)
        self.columns[name] = column

    def _own_outputs(self, folder: Folder, kernel: Kernel) -> Points:
        """No fault of an expression may cost the points, so each is a warning here."""
        added, size = self.plan.header.added, count(self.plan.places)
        if not added.outputs:
            return {}
        parameters = [*describe(kernel.parameters), *added.free_names]
        measures, faults = read_measures(added.outputs, kernel, parameters), {}
        columns, is_answered = {name: np.full(size, np.nan) for name in added.outputs}, np.zeros(size, bool)
        for rows, values in stored_values(folder, self.plan, kernel, measures.stored_names(columns)):
            is_answered[rows] = True
            for name, expression in measures.own.items():
                try:
                    columns[name][rows] = expression.evaluate(values, len(rows))
                except (IndexError, InputError) as error:
                    faults[name] = f": {str(error).removeprefix(f'{expression.label}: ')}"
                except KeyError as error:
                    known = [*parameters, *in_results(kernel.outputs)]
                    faults[name] = f": unknown name {error}; {nearest(error.args[0], known)}"
                values[name] = columns[name][rows]
        n_answered = is_answered.sum()
        for name, column in columns.items():
            if n_nan := np.isnan(column[is_answered]).sum():
                self.warnings.append(
                    f"{name} is NaN at {n_nan:,} of {n_answered:,} answered point(s){faults.get(name, '')}"
                )
        return columns

    def add_statistics(self, varying: Points, scalars: Points, states: Points) -> None:
        """`varying` are the parameters that do, as they are published. `states` are the kernel's own."""
        added, axes = self.plan.header.added, [name for axis in self.plan.header.axes for name in axis]
        if not (added.has_means or added.sensitivity):
            return
        names = [name for name in added.searched if name in varying and self.file[name].ndim == 1]
        skipped = {*self.plan.tables.get("found", ())} - {"search_objective"}
        names += [
            name
            for name in self.columns | scalars
            if name not in skipped and "varies" not in self.file[name].attrs
        ]
        is_sound = (states["status"] == "ok") & (states["verdict"] != "failed")
        outputs = {name: np.where(is_sound, self._floats(name), np.nan) for name in names}
        if added.has_means:
            self._add_means(
                varying,
                [name for name in axes if name != "replicate"],
                {n: c for n, c in outputs.items() if n in scalars},
            )
        if added.sensitivity:
            others = [name for name in axes if name not in ("replicate", *added.sensitivity)]
            is_solved = self.plan.tables["found"]["search_converged"] == 1 if added.searched else True
            self._add_indices(
                varying, others, {n: np.where(is_solved, c, np.nan) for n, c in outputs.items()}
            )

    def _floats(self, name: str) -> Column:
        column = self.file[name][()]
        return np.where(is_filled(self.file[name], column), np.nan, column.astype(float))

    def _add_means(self, varying: Points, swept: list[str], outputs: Points) -> None:
        size = count(self.plan.places)
        firsts, settings = _settings(varying, swept, size)
        # A sweep may list a setting twice, and each of its replicates still counts once.
        once = first_rows([settings, self.plan.points["replicate"]], size)[0]
        outputs = take(outputs, once) or {"none": np.full(len(once), np.nan)}
        setting, table = means.means_table(settings[once], outputs)
        shown = [name for name in (*swept, *self.plan.header.added.searched) if name in varying]
        table = _labels(varying, shown, firsts[setting], table) | table
        self.tables["means"] = table
        if self.plan.tables.get("found"):
            self._add_group("means", table, means.DESCRIPTIONS)

    def _add_indices(self, varying: Points, swept: list[str], outputs: Points) -> None:
        firsts, settings = _settings(varying, swept, count(self.plan.places))
        changing = {name: c for name, c in outputs.items() if np.fmin.reduce(c) < np.fmax.reduce(c)}
        if not changing:
            self.warnings.append(
                "there are no Sobol indices: no output varies among the points with a sound answer"
            )
            changing = outputs or {"none": np.full(len(settings), np.nan)}
        rows, names = self.plan.tables["own"][DESIGN_ROW], self.plan.header.added.sensitivity
        setting, table = sobol_indices.indices_table(settings, rows, names, changing)
        if table["left_out"].any():
            worst = table["left_out"].argmax()
            n_lost, n_used = table["left_out"][worst], table["count"][worst]
            self.warnings.append(
                f"the Sobol indices of {table['output'][worst]} leave out {n_lost:,} of {n_lost + n_used:,} "
                "samples, in which a point has no sound answer. They describe only the rest, and may be off "
                "by more than their intervals"
            )
        self.tables["sensitivity"] = table | _labels(
            varying, [n for n in swept if n in varying], firsts[setting], table
        )
        self._add_group("sensitivity", self.tables["sensitivity"], sobol_indices.DESCRIPTIONS)

    def _add_group(self, name: str, table: Points, descriptions: Mapping[str, str]) -> None:
        group = ResultsGroup(
            self.file.create_group(name, track_order=True), "index", count(table), "Number of the row"
        )
        for key, column in table.items():
            group.add_parameter(key, column, descriptions.get(key, "The parameter's value"), "1")


def _settings(varying: Points, swept: list[str], size: int) -> tuple[Column, Column]:
    """Each setting's first point, and each point's setting."""
    return first_rows([varying[name] for name in swept if name in varying], size)


def _labels(varying: Points, names: list[str], points: Column, table: Points) -> Points:
    """The parameters that tell a table's settings apart, under names that its own columns do not have."""
    return {
        f"{name}_parameter" if name in (*table, "index") else name: varying[name][points] for name in names
    }


def missing_cells(table: Points) -> Points:
    return {name: is_absent(column) for name, column in table.items()}
