"""One Snakemake run as the rules see it: its settings, its studies and their jobs.

A cluster job parses the Snakefile too, so nothing here reads a study until a local rule asks for a plan.
"""

import hashlib
import os
import shlex
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

import verikernels
from verikernels import backends
from verikernels.errors import InputError, nearest, shown
from verisweep import planner
from verisweep.store.files import Folder
from verisweep.store.plans import PlanHeader
from verisweep.study.document import Section, parse

_PACKAGE = Path(__file__).parent


def _as_typed(value: object) -> object:
    if isinstance(value, int | float):
        raise ValueError("Snakemake read the name as a number, which can change it; write ./NAME")
    return value


_Path = Annotated[str, BeforeValidator(_as_typed)]


class Settings(Section):
    studies: _Path = "config/studies"
    results: _Path = "results"
    backend: Literal["auto", "cuda", "cpu"] = "auto"
    recompute: Annotated[
        str, BeforeValidator(lambda w: ",".join(map(str, w)) if isinstance(w, list) else w)
    ] = ""


@dataclass(frozen=True)
class Run:
    """What Snakemake was asked for."""

    solves_here: bool
    """False for a dry run, and where jobs go to a cluster."""
    conda_files: list[Path]
    """Empty unless Snakemake deploys the environments."""
    forces_solving: bool
    say: Callable[[str], None]


class Session:
    def __init__(self, config: Mapping[str, Any], run: Callable[[], Run]) -> None:
        """`run` is called late, since Snakemake settles its options after it has parsed the rules."""
        self.settings = parse(Settings, dict(config), "config")
        self.results = Path(self.settings.results).expanduser()
        _refuse_braces("config.results", self.results)
        for path in (self.results, *self.results.parents):
            if path.is_file():
                raise InputError(
                    f"config.results = {shown(self.settings.results)}: {path} is a file; name a folder"
                )
        self._asked = tuple(filter(None, self.settings.recompute.replace(",", " ").split()))
        for word in set(self._asked) - set(planner.RECOMPUTE):
            raise InputError(f"config.recompute = {shown(word)}: {nearest(word, planner.RECOMPUTE)}")
        self._run = run
        self._plans: dict[str, PlanHeader] = {}

    @cached_property
    def studies(self) -> dict[str, Path]:
        """The study files, by the name of their results folder."""
        given = Path(self.settings.studies).expanduser()
        label = f"config.studies = {shown(str(given))}"
        if not given.exists():
            raise InputError(f"{label}: there is no such file or folder; paths start from {Path.cwd()}")
        files = sorted(given.glob("[!.]*")) if given.is_dir() else [given]
        files = [path for path in files if path is given or path.suffix.lower() in (".yaml", ".yml")]
        if not files:
            raise InputError(f"{label}: the folder has no .yaml or .yml file; name a study file")
        found: dict[str, Path] = {}
        for path in files:
            _refuse_braces(label, Path(path.name))
            if found.setdefault(path.stem, path) is not path:
                raise InputError(f"{found[path.stem]} and {path} would share a results folder; rename one")
        return found

    @cached_property
    def options(self) -> planner.Options:
        run, backend = self._run(), self.settings.backend
        if backend == "auto":
            backend = backends.choose(backend)
            run.say(f"Back end: {backend}, because {backends.gpu_obstacle() or 'a GPU is usable'}.")
        elif run.solves_here:
            backends.choose(backend)
        files = sorted([*_PACKAGE.glob("rules/*.smk"), *run.conda_files])
        workflow_hash = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
        return planner.Options(backend, ("all",) if run.forces_solving else self._asked, workflow_hash)

    def folder(self, study: str) -> Folder:
        return Folder(self.results / study)

    def plan(self, study: str) -> PlanHeader:
        """When nothing changed this is the last plan, so that Snakemake finds nothing to do."""
        if study not in self.studies:
            raise InputError(
                f"there is no study '{study}' in {self.settings.studies}; {nearest(study, self.studies)}"
            )
        if study not in self._plans:
            say, folder = self._run().say, self.folder(study)
            with warnings.catch_warnings(record=True) as caught:
                plan = planner.make_plan(
                    self.studies[study],
                    folder,
                    self.options,
                    lambda _, fault: say(f"{fault}; computing its points again."),
                )
            for warning in caught:
                say(f"{study}: warning: {warning.message}")
            self._plans[study] = planner.finished_plan(folder, plan.header.state) or plan.header
            n_points, n_new = len(plan.places["row"]), sum(map(len, plan.to_solve.values()))
            say(f"{study}: {n_new:,} of {n_points:,} points to compute, in {len(plan.to_solve):,} shard(s).")
        return self._plans[study]

    def checks(self, study: str) -> list[str]:
        plan = self.plan(study)
        return [str(self.folder(study).check(shard, plan.name)) for shard in plan.to_verify]

    def conclusion(self) -> str:
        """A file named after all the plans. It is missing until they have run and no point has failed."""
        names = repr([(study, self.plan(study).name) for study in self.studies])
        return str(self.results / ".passed" / hashlib.sha256(names.encode()).hexdigest()[:16])

    def command(self) -> str:
        """Starts a job with this very copy of the packages, whether or not they are installed."""
        roots = [
            str(_PACKAGE.parent),
            str(Path(verikernels.__file__).parents[1]),
            os.environ.get("PYTHONPATH"),
        ]
        path = os.pathsep.join(dict.fromkeys(filter(None, roots)))
        python = "python" if self._run().conda_files else sys.executable
        return shlex.join(["env", f"PYTHONPATH={path}", python, "-P", "-m", "verisweep.jobs"])

    def generate_arguments(self, study: str) -> list[str]:
        options = self.options
        recompute = [f"--recompute={word}" for word in options.recompute]
        return [
            f"--study={self.studies[study]}",
            f"--backend={options.backend}",
            f"--workflow-hash={options.workflow_hash}",
            *recompute,
        ]


def _refuse_braces(label: str, path: Path) -> None:
    if {"{", "}"} & set(str(path)):
        raise InputError(f"{label}: Snakemake reads the braces in '{path}' as a wildcard; rename it")
