"""`verisweep verify`: what can be shown of a results.h5, alone or beside its shards."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from verikernels.errors import InputError, shown
from verikernels.parameters import Column, Points, count, group_codes, point_at, rows_by_code, take
from verikernels.verdicts import Status, Verdict
from verisweep.cli.verify.input_files import InputFiles, UncheckableError
from verisweep.cli.verify.shard_check import check_distances, compare_with_shards
from verisweep.cli.verify.stated_values import Findings, attribute_faults, check_without_kernel
from verisweep.cli.verify.stored_study import Received
from verisweep.cli.verify.study_check import check_study
from verisweep.engine.agreement import differing_outputs
from verisweep.engine.batching import describe_exception
from verisweep.engine.collect.answers import is_marked_absent
from verisweep.store.files import Folder
from verisweep.store.missing import is_filled
from verisweep.store.results_reader import open_file, read_blocks, read_column, results_path
from verisweep.store.results_text import describe_faults, describe_results

_BLOCK_BYTES = 2**26


def verify(results: Path, inputs: list[Path] | None, budget: float, atol: float) -> bool:
    if not (budget >= 0 and atol >= 0):
        raise InputError("--budget and --atol must be at least 0")
    with open_file(path := results_path(results)) as file:
        if damage := _damage(file):
            print(f"{path} is damaged: {damage}")
            return False
        lines, own_faults = describe_results(file)
        print(f"{path}, of the kernel {file.attrs['kernel']}, claims {lines[0]}", *own_faults, sep="\n")
        print("Every number matches its checksum.")
        n_compared, faults = compare_with_shards(file, Folder(path.parent))
        if n_compared or faults:
            print(f"{n_compared:,} point(s) were compared with the shards beside it.")
        else:
            print("Its shards are not beside it, so only the steps below vouch for its outputs.")
        if "targets" in file:
            faults = check_distances(file) | faults
        of_attributes = [*attribute_faults(file, Folder(path.parent))]
        try:
            received = Received(file, InputFiles(file, inputs or []))
            findings = check_study(received)
        except UncheckableError as error:
            _print_findings(check_without_kernel(file), of_attributes)
            print(*describe_faults(file, faults), f"Not verified: {error}.", sep="\n")
            return False
        _print_findings(findings, of_attributes)
        audit = _Audit(file, received, faults, atol)
        print(f"{audit.identify():,} point(s) have the parameters that their identities stand for.")
        if audit.lacking:
            print(f"Not verified: it lacks {', '.join(audit.lacking)}, which the kernel always stores.")
            return False
        n_rechecked, (n_solved, n_independent) = audit.recheck(), audit.sample(budget)
        print(f"{n_rechecked:,} were checked again from their stored arrays.")
        print(f"{n_solved:,} were solved again on the CPU, and {n_independent:,} of those by another route.")
        if audit.n_limited:
            print(f"{audit.n_limited:,} stopped at a limit, and were not solved again.")
        for line in describe_faults(file, audit.faults):
            print(line)
    if audit.faults:
        print(f"{len(audit.faults):,} point(s) FAIL.")
    elif findings.faults or of_attributes:
        print("The file FAILS: it is not what its study and attributes describe.")
    elif own_faults:
        print("It holds points that failed.")
    elif not n_rechecked + n_solved:
        print("No answer could be checked; raise --budget.")
    else:
        print("No fault was found.")
        return True
    return False


def _print_findings(findings: Findings, of_attributes: list[str]) -> None:
    faults = [*of_attributes, *findings.faults]
    if not faults:
        extent = ", as far as it was checked" if findings.unchecked else ""
        print(f"Its study gives the stored points, targets and outputs{extent}.")
    for fault in faults:
        print(f"Fault: {fault}.")
    for part in findings.unchecked:
        print(f"Not checked: {part}.")


def _damage(file: h5py.File) -> str:
    """Reading a dataset checks its checksums."""
    name = "the file"
    try:
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if isinstance(dataset := file[name], h5py.Dataset):
                for _ in read_blocks(dataset):
                    pass
    except InputError:
        return f"{name} cannot be read, or fails its checksum"
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        return f"{name} cannot be read ({error})"
    for name, codes in (("status", Status), ("verdict", Verdict)):
        for word in {*read_column(file[name])} - {code.name.lower() for code in codes}:
            return f"{shown(word)} is no {name}"
    needed = ["shard", "shards/name", "shards/sha256"]
    if {"targets", "distance"} & {*file} or "best_point" in file.attrs:
        needed += ["distance", *(f"targets/{name}" for name in ("output", "at", "value", "weight"))]
        needed += [*read_column(file["targets/output"])] if "targets/output" in file else []
    needed += ["inputs/path", "inputs/sha256"] if "inputs" in file else []
    for name in (name for name in needed if name not in file):
        return f"it has no {name}"
    if not 0 <= file.attrs.get("best_point", 0) < len(file["point"]):
        return "its best_point is no point"
    return ""


class _Audit:
    def __init__(self, file: h5py.File, received: Received, faults: dict[int, str], atol: float) -> None:
        self._file, self._received, self._kernel = file, received, received.kernel
        self._points, self._is_built_in, self._atol = received.located, received.is_built_in, atol
        self._stored = [name for name in self._kernel.outputs if name in file]
        self.lacking = [
            name
            for name, output in self._kernel.outputs.items()
            if not (name in file or output.on_request or output.witness or received.is_older)
        ]
        self._wanted = frozenset(self._stored) | {n for n, o in self._kernel.outputs.items() if o.witness}
        self._estimate = self._kernel.estimate(self._points, self._wanted)
        self._status = read_column(file["status"])
        self._verdict = read_column(file["verdict"])
        self._claimed = np.isin(self._status, ("ok", "infeasible")) & (self._verdict != "failed")
        self.n_limited = int(np.count_nonzero(self._status == "limit"))
        self.faults = faults

    def identify(self) -> int:
        wrong = ~self._received.has_identities(self._received.points)
        self.faults |= dict.fromkeys(
            np.flatnonzero(wrong).tolist(), "its parameters are not those of its identity"
        )
        return int(np.count_nonzero(~wrong))

    def recheck(self) -> int:
        if not self._kernel.can_recheck({*self._stored}):
            return 0
        n_checked, size = 0, len(self._status)
        row_bytes = sum(8 * math.prod(self._file[name].shape[1:]) for name in self._stored)
        step = max(1, int(_BLOCK_BYTES // max(row_bytes, self._estimate.memory_bytes.max())))
        for start in range(0, size, step):
            block = slice(start, min(start + step, size))
            points, stored = take(self._points, block), {n: self._file[n][block] for n in self._stored}
            lengths, is_due = (
                self._lengths(points, stored),
                self._claimed[block] & (self._status[block] == "ok"),
            )
            codes = group_codes([is_due, *self._kernel.batch_keys(points), *lengths.values()], len(is_due))
            for rows in (rows for rows in rows_by_code(codes) if is_due[rows[0]]):
                own = {dim: length[rows[0]] for dim, length in lengths.items()}
                batch = take(points, rows), take(stored, rows)
                faults = self._check(*batch, own)
                if faults and (solved := self._solved_lengths(*batch, own)) != own:
                    faults = self._check(*batch, solved)
                if faults is not None:
                    n_checked += len(rows)
                    for row, fault in faults.items():
                        self.faults.setdefault(start + int(rows[row]), fault)
        return n_checked

    def _check(self, points: Points, stored: Points, lengths: dict[str, int]) -> Mapping[int, str] | None:
        claims = {
            name: self._as_solved(name, self._cut(name, array, lengths)) for name, array in stored.items()
        }
        try:
            return self._kernel.recheck(points, claims | {"status": np.zeros(count(points), np.int8)})
        except Exception as error:
            fault = f"its arrays cannot be checked: {describe_exception(error)}"
            return dict.fromkeys(range(count(points)), fault)

    def _solved_lengths(self, points: Points, stored: Points, guessed: dict[str, int]) -> dict[str, int]:
        """An answer may end in NaN, which looks like padding. Solving one of a batch shows its shapes."""
        lengths, known = dict(guessed), self._kernel.dimensions(points)
        doubtful = [
            (name, axis, dim)
            for name, array in stored.items()
            for axis, dim in enumerate(self._kernel.outputs[name].dims, 1)
            if dim not in known and guessed[dim] < array.shape[axis]
        ]
        # Where it cannot be solved, the fault that was found stands.
        with suppress(Exception):
            if doubtful:
                fresh = self._kernel.solve(take(points, slice(1)), self._wanted, "cpu")
                for name, axis, dim in doubtful:
                    if name not in fresh.lengths:
                        lengths[dim] = max(lengths[dim], fresh.outputs[name].shape[axis])
        return lengths

    def _lengths(self, points: dict[str, Column], stored: dict[str, Column]) -> dict[str, Column]:
        """Each point's own, where the kernel does not know them: up to the last entry that is no padding."""
        lengths: dict[str, Column] = {}
        for name, array in stored.items():
            is_entry = _is_entry(self._file[name], array)
            for axis, dim in enumerate(self._kernel.outputs[name].dims, 1):
                used = is_entry.any(axis=tuple(other for other in range(1, array.ndim) if other != axis))
                own = (used * np.arange(1, used.shape[1] + 1)).max(axis=1)
                lengths[dim] = np.maximum(lengths.get(dim, 0), own)
        return lengths | dict(self._kernel.dimensions(points))

    def _cut(self, name: str, array: Column, lengths: dict[str, int]) -> Column:
        return array[(slice(None), *(slice(lengths[dim]) for dim in self._kernel.outputs[name].dims))]

    def sample(self, budget_s: float) -> tuple[int, int]:
        """Other points on each call, so that nobody can know which will be looked at."""
        n_solved, n_independent, independent_s, deadline = 0, 0, 0.0, None
        for row in np.random.default_rng().permutation(np.flatnonzero(self._claimed)).tolist():
            left_s = deadline - time.monotonic() if deadline else budget_s
            if left_s <= 0:
                break
            if self._estimate.cpu_s[row] > left_s or row in self.faults:
                continue
            try:
                fault, stored = self._solve_again(row)
                # The first point's time is the compiler's.
                deadline, started = deadline or time.monotonic() + budget_s, time.monotonic()
                scalars = {name: np.array([value]) for name, value in stored.items() if not np.ndim(value)}
                one = take(self._points, slice(row, row + 1))
                cost_s = self._kernel.recompute_s(one, scalars, self._kernel.estimate(one, self._wanted))[0]
                if not fault and independent_s + cost_s < budget_s / 2:
                    found = self._kernel.recompute(point_at(self._kernel.parameters, one, 0), stored)
                    fault, n_independent = found or "", n_independent + (found is not None)
                    independent_s += time.monotonic() - started
            except Exception as error:
                fault = f"it cannot be solved again: {describe_exception(error)}"
            n_solved += 1
            if fault:
                self.faults[row] = fault
        return n_solved, n_independent

    def _solve_again(self, row: int) -> tuple[str, dict[str, Any]]:
        """How the stored point differs; and its outputs, with the witnesses that results.h5 leaves out."""
        fresh = self._kernel.solve(take(self._points, slice(row, row + 1)), self._wanted, "cpu")
        status = Status(fresh.status[0]).name.lower()
        if status not in (self._status[row], "limit") or fresh.verdict[0] == Verdict.FAILED:
            return f"solved again it is {status} and {Verdict(fresh.verdict[0]).name.lower()}", {}
        claimed, earned = self._verdict[row], Verdict(fresh.verdict[0]).name.lower()
        # Only the independent route strengthens a verdict, and only to `reproduced`.
        if status != "limit" and claimed != "reproduced" and Verdict[claimed.upper()] < fresh.verdict[0]:
            return f"solved again it is {earned}, not {claimed}", {}
        found, expected, wrong = {}, {}, set()
        for name in sorted(self._wanted):
            answer = fresh.outputs[name][0]
            expected[name] = answer = answer[: fresh.lengths[name][0]] if name in fresh.lengths else answer
            whole = self._file[name][row] if name in self._stored else answer
            found[name] = whole[(*map(slice, answer.shape),)]
            n_entries = np.count_nonzero((answer == answer) & ~(is_marked_absent(answer) & self._is_built_in))
            if name in self._stored and np.count_nonzero(_is_entry(self._file[name], whole)) != n_entries:
                wrong.add(name)
        wrong.update(differing_outputs(found, expected, atol=self._atol))
        wrong -= self._kernel.varying(point_at(self._kernel.parameters, self._points, row))
        fault = (
            f"solved again it has another {', '.join(sorted(wrong))}" if wrong and status != "limit" else ""
        )
        return fault, {name: self._as_solved(name, values) for name, values in found.items()}

    def _as_solved(self, name: str, values: Column) -> Column:
        """Integers in the kernel's own type, which the file widens if it needs room for a fill."""
        if values.dtype.kind == "f":
            return values
        narrow = values.astype(self._kernel.outputs[name].dtype)
        return narrow if (narrow == values).all() else values


def _is_entry(dataset: h5py.Dataset, values: Column) -> Column:
    """As against padding."""
    return (values == values) & ~is_filled(dataset, values)
