"""`verisweep.run`: a study from Python, without Snakemake unless a profile asks for it."""

import atexit
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from verikernels._parameters.nested_input import parse
from verikernels._runtime import backends
from verikernels.errors import BackendError, InputError, shown
from verisweep.engine.collect.gather import collect
from verisweep.engine.evaluator import Evaluator
from verisweep.engine.index import Index
from verisweep.engine.ownership import claim, results_folder
from verisweep.engine.planning import Options, finished_plan
from verisweep.engine.progress import progress_bar
from verisweep.engine.workers.processes import SpawnedProcess
from verisweep.engine.workers.worker_pool import WorkerPool
from verisweep.snakemake.launching import run_snakemake
from verisweep.snakemake.settings import Settings
from verisweep.store.dataset import open_results
from verisweep.store.files import Folder, open_hdf5
from verisweep.store.locking import lock_folder
from verisweep.store.plans import clear_leftovers, put_in_force, write_plan
from verisweep.store.results_text import ADVICE_ON_FAULTS, describe_results
from verisweep.study.from_python import study_from_dict
from verisweep.study.load import Study, load_study

if TYPE_CHECKING:
    import xarray

# A user's code takes over the current folder while it loads, and the workers serve one run at a time.
_ONE_AT_A_TIME = threading.RLock()


class FailedPointsWarning(UserWarning):
    """Some points have the status `error` or the verdict `failed`. The dataset has their messages."""


def run(
    study: str | os.PathLike[str] | Mapping[str, Any],
    *,
    name: str | None = None,
    results: str | os.PathLike[str] = "results",
    backend: str = "auto",
    report: bool = True,
    profile: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> "xarray.Dataset":
    """Run a study, computing only the points that its results folder lacks.

    Parameters
    ----------
    study
        The path of a study file, or a dict with the same keys. In a dict, values may be NumPy arrays, a
        `table` may be a pandas DataFrame, and paths start from the current folder.
    name
        The study's folder under `results`. By default it is named after the file, or after a dict's kernel.
    results
        The folder that holds each study's own.
    backend
        "cuda", "cpu", or "auto" for the GPU if one is usable.
    report
        Whether to write report.html as well.
    profile
        A Snakemake profile, such as "slurm". The run then goes through Snakemake.
    settings
        Any further keys of Snakemake's `--config`, such as `recompute="all"` or `slurm_account="physics"`.

    Returns
    -------
    xarray.Dataset
        What `open_results` gives. Failed points are in it, and cause one `FailedPointsWarning`.

    Raises
    ------
    InputError
        For a study or an argument that cannot be used. Nothing has been computed or written then.
    StoreError
        If the run cannot finish, as on a full disk. The points that were finished are kept.
    """
    if not isinstance(study, str | os.PathLike | Mapping):
        raise InputError(f"study is a {type(study).__name__}; give the path of a study file, or a dict")
    if "studies" in settings:
        raise InputError("studies: unknown key; give one study, as the first argument")
    location = os.fspath(results) if isinstance(results, os.PathLike) else results
    chosen = parse(Settings, {"name": name, "results": location, "backend": backend, **settings})
    root, recompute = chosen.results_root("").absolute(), chosen.recompute_words("")
    with _ONE_AT_A_TIME:
        loaded = _load(study)
        is_named = bool(chosen.name) and (isinstance(study, Mapping) or chosen.name != loaded.path.stem)
        folder = Folder(root / chosen.name) if is_named else results_folder(loaded.path, root, loaded)
        if not is_named and folder.root.name != loaded.path.stem:
            _say(f"{root / loaded.path.stem} is another study's, so the results are in {folder.root}")
        if profile is None:
            _run_here(loaded, folder, _options(loaded, chosen, recompute), report, claims=not is_named)
    if profile is not None:
        text = loaded.text if isinstance(study, Mapping) else None
        given = chosen.model_dump(exclude_defaults=True, exclude={"name", "results"})
        run_snakemake(loaded.path, text, folder, given, os.fspath(profile), report)
    _warn_of_failed_points(folder)
    return open_results(folder.results)


def _load(study: str | os.PathLike[str] | Mapping[str, Any]) -> Study:
    if isinstance(study, Mapping):
        return study_from_dict(study, Path.cwd())
    if not (path := Path(study).expanduser()).is_file():
        remedy = "name one study file in it" if path.is_dir() else f"paths start from {Path.cwd()}"
        raise InputError(f"study = {shown(os.fspath(study))}: there is no such file; {remedy}")
    return load_study(path)


def _options(study: Study, settings: Settings, recompute: tuple[str, ...]) -> Options:
    try:
        can_choose = study.kernel.has_cuda or settings.backend == "cuda"
        backend = backends.choose(settings.backend) if can_choose else "cpu"
    except BackendError as error:
        raise InputError(str(error)) from None
    return Options(backend if study.kernel.has_cuda else "cpu", recompute, shard_s=settings.shard_s)


def _run_here(study: Study, folder: Folder, options: Options, report: bool, *, claims: bool) -> None:
    with _warm_evaluator(folder, options) as evaluator:
        if claims:
            claim(folder, study.path)
        if evaluator.index.refresh():
            clear_leftovers(folder)
        plan = evaluator.plan(study, options)
        header = plan.header
        if header.damaged or not finished_plan(folder, header.state):
            if header.to_solve:
                evaluator.pool.start()
            write_plan(folder.draft, plan)
            put_in_force(folder, header.name)
            n_new = sum(size.n_points for size in header.to_solve.values())
            with progress_bar(f"{folder.root.name} ({header.backend})", n_new) as evaluator.on_solved:
                evaluator.complete(plan)
            collect(folder, plan, study.kernel)
            evaluator.index.note(header.name)
        if report and not folder.report.exists():
            from verisweep.report import write_report

            write_report(folder.results, folder.report)


@contextmanager
def _warm_evaluator(folder: Folder, options: Options) -> Iterator[Evaluator]:
    """An evaluator that holds the folder's lock, with the workers and the index of earlier calls."""
    pool, said = _pool(os.getpid()), set[str]()

    def explain(reason: str) -> None:
        if reason not in said:
            said.add(reason)
            _say(f"{folder.root.name}: {reason}; computing its points again.")

    with lock_folder(folder, _say):
        try:
            pool.wake()
            pool.most_devices = len(backends.gpus()) if options.backend == "cuda" else 1
            yield Evaluator(_index(folder), pool, explain)
            pool.rest()
        except BaseException:
            pool.close()
            _index.cache_clear()
            raise


@cache
def _pool(process: int) -> WorkerPool:
    """There is one for each process, since a forked child must not talk to its parent's workers."""
    threads = int(os.environ.get("NUMBA_NUM_THREADS") or len(os.sched_getaffinity(0)))
    pool = WorkerPool(SpawnedProcess, threads)

    @atexit.register
    def close() -> None:
        if os.getpid() == process:
            pool.close()

    return pool


@lru_cache(maxsize=4)
def _index(folder: Folder) -> Index:
    return Index(folder)


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _warn_of_failed_points(folder: Folder) -> None:
    with open_hdf5(folder.results) as file:
        lines, faults = describe_results(file)
    if faults:
        message = "\n".join([f"{folder.root.name}: {lines[0]}", *faults, ADVICE_ON_FAULTS])
        warnings.warn(message, FailedPointsWarning, stacklevel=3)
