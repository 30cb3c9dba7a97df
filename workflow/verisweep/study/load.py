"""Loading a study: everything that can be wrong with one is found here, before any job."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np

from verikernels._parameters.validators import has_validators, validated
from verikernels._tables.text import read_text
from verikernels.errors import InputError, ParameterError, nearest, shown, within
from verikernels.interface import Kernel, keepable
from verikernels.parameters import Column, Parameter, Points, count, describe, is_absent, is_reference, take
from verisweep.store.files import file_sha256
from verisweep.study.document.sections import Block, Document, read_document
from verisweep.study.expressions.parsing import Expression
from verisweep.study.identity import point_ids
from verisweep.study.inputs import Inputs, hash_inputs
from verisweep.study.kernel_origin import Origin, origin_for
from verisweep.study.sweep import Factor, FactorReader, check_size, located, multiply
from verisweep.study.targets import Target, axes_of_targets, read_targets

RESERVED = frozenset(
    {
        "point",
        "point_id",
        "status",
        "verdict",
        "message",
        "rechecked",
        "recomputed",
        "shard",
        "shards",
        "inputs",
        "distance",
        "targets",
    }
)


@dataclass(frozen=True)
class Study:
    path: Path
    text: str
    document: Document
    origin: Origin
    kernel: Kernel
    points: Points
    """Every parameter, defaults included."""
    axes: list[list[str]]
    """The parameters of each factor of the sweep, slowest first."""
    ids: Column
    inputs: Inputs
    wanted: frozenset[str]
    """The outputs to store."""
    targets: list[Target]

    @property
    def verify_budget_s(self) -> float:
        return self.document.verify_budget_s

    def with_points(self, columns: Mapping[str, Column]) -> "Study":
        """The study with one point for each row of `columns`, in the place of its sweep and `where`."""
        block = Block(zip={name: np.asarray(column).tolist() for name, column in columns.items()})
        document = self.document.model_copy(update={"sweep": [block], "where": None, "replicates": None})
        points, inputs, axes = points_of(document, self.kernel, Path(self.inputs.folder))
        hashes = {**self.inputs.hashes, **inputs.hashes}
        inputs = replace(inputs, hashes=hashes, sources=self.inputs.sources, code=self.inputs.code)
        ids = point_ids(self.kernel, inputs.with_profiles(points), inputs)
        return replace(self, document=document, points=points, axes=axes, ids=ids, inputs=inputs)


def load_study(path: Path) -> Study:
    text = read_text(path)
    with within(path):
        return study_of(read_document(text), text, path.parent, path)


def kernel_for(document: Document, folder: Path) -> tuple[Origin, Kernel, list[Path]]:
    """The kernel with the parameters that the study gives it; and those of its files that are the user's."""
    with within("kernel"):
        origin = origin_for(document, folder)
        kernel, sources = origin.load()
    depends = [folder / file for file in document.depends]
    return origin, kernel.for_study(document.fixed, folder, depends), sources


def study_of(document: Document, text: str, folder: Path, path: Path | None = None) -> Study:
    """Build the study. One that has no file gets a made-up path, named after its kernel."""
    origin, kernel, sources = kernel_for(document, folder)
    points, inputs, axes = points_of(document, kernel, folder)
    own = {os.path.relpath(file, inputs.folder): file_sha256(file) for file in sources}
    inputs = replace(inputs, hashes={**inputs.hashes, **own})
    inputs = replace(inputs, code=[*own]) if kernel.is_pointwise else replace(inputs, sources=[*own])
    resolved = inputs.locate(kernel, points)
    kernel = kernel.for_points(resolved)
    if kernel.is_pointwise and document.targets is not None:
        kernel = kernel.with_outputs(axes_of_targets(document.targets))
    elif document.timeout_s and not kernel.is_pointwise:
        raise InputError(
            "timeout_s is for a plain function or a program, whose points run one by one; remove it"
        )
    check_names(kernel)
    targets = []
    if document.targets is not None:
        targets = read_targets(document.targets, kernel, kernel.dimensions(resolved), inputs.scales, folder)
        hashes = {t.file: file_sha256(folder / t.file) for t in targets if t.file}
        readings = [*inputs.readings, *([t.file, t.reading] for t in targets if t.file)]
        inputs = replace(inputs, hashes={**inputs.hashes, **hashes}, readings=readings)
    wanted = wanted_outputs(kernel, [*document.keep, *(target.output for target in targets)])
    ids = point_ids(kernel, inputs.with_profiles(points), inputs)
    path = path or folder / f"{kernel.name}.dict"
    return Study(path, text, document, origin, kernel, points, axes, ids, inputs, wanted, targets)


def check_names(kernel: Kernel) -> None:
    """Refuse names that would clash in results.h5, where parameters and outputs share one group."""
    taken = set(RESERVED)
    dimensions = {dim for output in kernel.outputs.values() for dim in output.dims}
    dimensions |= {parameter.along for parameter in describe(kernel.parameters).values() if parameter.along}
    for name in (*sorted(dimensions), *describe(kernel.parameters), *kernel.outputs):
        if name in taken:
            raise InputError(
                f"kernel {kernel.name} uses the name '{name}', which is reserved or taken; rename it"
            )
        taken.add(name)


def wanted_outputs(kernel: Kernel, keep: list[str]) -> frozenset[str]:
    """The outputs that a shard must have. A pointwise kernel's has whatever its points return."""
    if kernel.is_pointwise:
        return frozenset()
    public = keepable(kernel.outputs)
    for name in keep:
        if name not in public:
            raise InputError(f"keep: {shown(name)} is no output of {kernel.name}; {nearest(name, public)}")
    return frozenset(
        name
        for name, output in kernel.outputs.items()
        if not output.on_request or {name, *output.comes_with} & {*keep}
    )


def points_of(document: Document, kernel: Kernel, folder: Path) -> tuple[Points, Inputs, list[list[str]]]:
    parameters = describe(kernel.parameters)
    whole = [name for name, parameter in parameters.items() if parameter.is_whole]
    document.refuse_split_numbers(whole)
    reader = FactorReader(parameters, folder)
    factors = _factors(document, kernel, reader)
    derived = {
        reader.parameter(name, f"derived.{name}").name: Expression(text, f"derived.{name}", parameters, whole)
        for name, text in document.derived.items()
        if text is not None
    }
    where = None if document.where is None else Expression(document.where, "where", parameters, whole)
    keys = _keys([*(factor.keys for factor in factors), {name: f"derived.{name}" for name in derived}])

    swept, size = multiply(factors)
    points = {
        name: swept.get(name, np.broadcast_to(p.column([None]), size)) for name, p in parameters.items()
    }
    points = {name: parameters[name].filled(c) if name not in derived else c for name, c in points.items()}
    with located(keys):
        expands = "instance" in parameters and "instance" not in keys
        # The instances in each file are counted last, since a derived value may name the file.
        early = any(e and "instance" in e.names for e in (where, *derived.values()))
        if expands and early:
            if files := [name for name in derived if parameters[name].kind == "file"]:
                raise InputError(
                    f"derived.{files[0]}: an expression uses instance too; set instance under sweep"
                )
            points = _with_instances(kernel, points, folder)
        points = _derive_and_filter(points, derived, where, parameters)
        if expands and not early:
            points = _with_instances(kernel, points, folder)
        for name, parameter in parameters.items():
            if parameter.required and is_absent(points[name]).any():
                raise InputError(f"{name} has no default; set it under fixed or sweep")
        inputs = hash_inputs(kernel, points, folder, document.depends)
        inputs = replace(inputs, readings=[*([*f.reading] for f in factors if f.reading), *inputs.readings])
        axes = [[*factor.keys] for factor in factors if factor.size > 1]
        if expands and points["instance"].any():
            axes.append(["instance"])
        return _resolve(kernel, points, inputs, keys), inputs, axes


def _resolve(kernel: Kernel, points: Points, inputs: Inputs, given: Collection[str]) -> Points:
    """Let the kernel check the points, with each profile's numbers in the place of its file's name."""
    numbers = inputs.with_profiles(points)
    try:
        for name, parameter in describe(kernel.parameters).items():
            if name in given:
                parameter.check(numbers[name])
        if has_validators(kernel.parameters):
            numbers |= validated(kernel.parameters, inputs.locate(kernel, points), given)
        return kernel.resolve(numbers) | {name: points[name] for name in inputs.profiles}
    except ParameterError as error:
        if error.name in inputs.profiles and is_reference(reference := points[error.name][error.row]):
            error.value = reference
            if re.match(r"has \d+ value", error.remedy):
                along = describe(kernel.parameters)[error.name].along
                error.remedy += (
                    f" (to read part of a file, write {{path: FILE, rows: {{{along}: FIRST-LAST}}}})"
                )
        raise


def _factors(document: Document, kernel: Kernel, reader: FactorReader) -> list[Factor]:
    for name in document.fixed:
        reader.parameter(name, f"fixed.{name}")
    factors = [reader.fixed(name, value) for name, value in document.fixed.items() if value is not None]
    for at, block in enumerate(document.sweep):
        factors += reader.block(block, f"sweep[{at}]")
    if n := document.replicates:
        if "replicate" not in reader.parameters:
            cause = "draws no random numbers; remove the key"
            if kernel.is_pointwise:
                cause = "has no replicate; give a function an argument rng, or a program {replicate}"
            raise InputError(f"replicates = {n}: {kernel.name} {cause}")
        factors.append(Factor(n, {"replicate": "replicates"}, lambda: {"replicate": np.arange(n)}))
    return factors


def _keys(sources: list[dict[str, str]]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for source in sources:
        for name, key in source.items():
            if name in keys:
                raise InputError(f"{name} is set twice, at {keys[name]} and at {key}; keep one")
            keys[name] = key
    return keys


def _with_instances(kernel: Kernel, points: Points, folder: Path) -> Points:
    counts = kernel.count_instances(Inputs(str(folder), {}).locate(kernel, points))
    check_size(int(counts.sum()))
    rows = np.repeat(np.arange(len(counts)), counts)
    return {**take(points, rows), "instance": np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]}


def _derive_and_filter(
    points: Points,
    derived: Mapping[str, Expression],
    where: Expression | None,
    parameters: Mapping[str, Parameter],
) -> Points:
    """Add the derived values and apply `where`. Only the points that it keeps need valid values."""
    try:
        order = [
            *TopologicalSorter({name: e.names & derived.keys() for name, e in derived.items()}).static_order()
        ]
    except CycleError as error:
        raise InputError(f"derived: {' needs '.join(error.args[1][::-1])}; break the circle") from None
    columns: Points = {}

    def evaluate(expression: Expression, too_large: float | None = None) -> Column:
        for name in sorted(expression.names - derived.keys()):
            if is_absent(points[name]).any():
                raise InputError(f"{expression.label}: {name} has no value at some points; set it")
        for name, text in expression.compared_texts():
            if name in parameters and parameters[name].kind != "file":
                with located({name: f"{expression.label}: {name}"}):
                    parameters[name].column([text])
        with within(expression.label):
            for name in expression.names - derived.keys() - columns.keys():
                columns[name] = parameters[name].numbers(points[name])
        return expression.evaluate(columns, count(points), derived, too_large=too_large)

    # A power too large to compute gets a value that its parameter refuses, unless `where` drops the point.
    raw = {name: evaluate(derived[name], np.nan if parameters[name].allows_inf else np.inf) for name in order}
    if where:
        kept = evaluate(where)
        if kept.dtype != bool:
            raise InputError(f'{where.label}: must be true or false; make it a comparison, such as "x < 1"')
        if not kept.any():
            raise InputError(f"{where.label}: leaves none of the {len(kept):,} points; loosen it")
        points, raw = take(points, kept), take(raw, kept)
    return points | {name: parameters[name].filled(parameters[name].column(c)) for name, c in raw.items()}
