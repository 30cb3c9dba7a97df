"""What a kernel offers to a program that runs it over many points."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

import verikernels
from verikernels._runtime.backends import Backend
from verikernels.errors import InputError, nearest
from verikernels.parameters import Column, Points, count
from verikernels.pictures import Example, Floats, Picture


@dataclass(frozen=True)
class Output:
    """A result of each point. `dims` names its axes after the first; their lengths may differ by point."""

    description: str
    dtype: str = "float64"
    dims: tuple[str, ...] = ()
    units: str = "1"
    _: KW_ONLY
    on_request: bool = False
    """Stored only when asked for by name, or with one of `comes_with`, which may name a group."""
    comes_with: tuple[str, ...] = ()
    witness: bool = False
    """Stored for `Kernel.replay` alone, and left out of the results."""
    varies: bool = False
    """Right answers may differ in it: a timing, a count of work, a rounding error or a choice among ties."""


def in_results(outputs: Mapping[str, Output]) -> dict[str, Output]:
    """Those that a user sees."""
    return {name: output for name, output in outputs.items() if not output.witness}


def keepable(outputs: Mapping[str, Output]) -> list[str]:
    """The names by which outputs can be asked for: their own, and then their groups'."""
    names = [*in_results(outputs)]
    return names + sorted({group for output in outputs.values() for group in output.comes_with} - {*names})


@dataclass(frozen=True)
class Estimate:
    """What each point costs, to within a small factor. Every field is a column."""

    cpu_s: Column
    """Seconds of one core."""
    cuda_s: Column
    """Seconds of a data-centre GPU, in a full batch."""
    recompute_s: Column
    """Seconds of one core for `Kernel.recompute`. Err on the high side."""
    memory_bytes: Column
    stored_bytes: Column


@dataclass(frozen=True)
class Outcome:
    """A solved and verified batch, on the host, with the point as every array's first axis."""

    outputs: Mapping[str, Column]
    status: NDArray[np.int8]
    verdict: NDArray[np.int8]
    messages: Mapping[int, str]
    """By row: what went wrong, or why the verdict is no stronger."""
    lengths: Mapping[str, Column] = field(default_factory=dict)
    """For an output whose second axis is padded here: each point's own length."""


class Kernel(ABC):
    """A solver and its checks. The folder `verikernels/NAME` has one, as `KERNEL` in `kernel.py`.

    A kernel that draws random numbers has an integer parameter `replicate`. One whose files can hold
    several problems has an integer parameter `instance`.
    """

    name: ClassVar[str]
    revision: ClassVar[int]
    """Raised whenever the results of any point change. `revisions` can spare the other points."""
    parameters: ClassVar[type[BaseModel]]
    """Defaults are left out of a point's identity, so they never change."""
    outputs: ClassVar[Mapping[str, Output]]
    batch_by: ClassVar[tuple[str, ...]] = ()
    """Parameters that are equal throughout a batch."""

    summary: ClassVar[str] = ""
    forms: ClassVar[Mapping[str, Sequence[str]]] = MappingProxyType({})
    """The fixed parameter from which `for_study` takes further ones, with its built-in values."""
    unplotted: ClassVar[tuple[str, ...]] = ()
    """Scalar outputs that serve the verification, and tell nothing about the parameters."""
    has_cuda: ClassVar[bool] = True
    identity: ClassVar[str] = ""
    """Stands for `name` in its points' identities, where the name is only a file's."""
    shares_device: ClassVar[bool] = False
    """Whether two batches may run on a GPU at once. Not if it measures time, or has time limits."""

    runs_user_code: bool = False
    """Whether solving runs a user's Python, which may read files that no parameter names."""

    setup: Mapping[str, Any] = MappingProxyType({})
    """JSON from which `with_setup` makes this kernel again, if a study decided its parameters or outputs."""

    def for_study(self, fixed: Mapping[str, Any], folder: Path, depends: list[Path]) -> "Kernel":
        """The kernel with the parameters that a study's fixed values give it."""
        return self

    def for_points(self, points: Points) -> "Kernel":
        """The kernel with the outputs that these resolved points have."""
        return self

    def with_setup(self, setup: Mapping[str, Any]) -> "Kernel":
        return self

    def resolve(self, points: Points) -> Points:
        """Fill defaults that depend on other parameters; raise `ParameterError` where values conflict.

        Anything given to `warnings.warn` is shown to the user.
        """
        return points

    def revisions(self, points: Points) -> NDArray[np.int64]:
        """For each point, the last revision that could have changed its results.

        This goes into the point's identity, so answers stored under that revision or a later one are reused.
        """
        return np.broadcast_to(np.int64(self.revision), count(points))

    def ignored(self, points: Points) -> Mapping[str, NDArray[np.bool_]]:
        """For each parameter, the points whose results do not depend on its being given."""
        return {}

    def batch_keys(self, points: Points) -> list[Column]:
        """What is equal throughout a batch. Together these columns fix the shapes of the outputs."""
        return [points[name] for name in self.batch_by]

    def dimensions(self, points: Points) -> Mapping[str, Column]:
        """Each point's length along those dimensions for which it is known before solving."""
        return {}

    def count_instances(self, points: Points) -> NDArray[np.int64]:
        """How many problems each point's file holds."""
        return np.ones(count(points), np.int64)

    @abstractmethod
    def estimate(self, points: Points, wanted: frozenset[str]) -> Estimate:
        """Costs, when the outputs `wanted` are stored."""

    def recompute_s(self, points: Points, scalars: Mapping[str, Column], estimate: Estimate) -> Column:
        """`Estimate.recompute_s`, now that the points' scalar outputs are known."""
        return estimate.recompute_s

    @abstractmethod
    def solve(self, points: Points, wanted: frozenset[str], backend: Backend) -> Outcome:
        """Solve and verify a batch. If this raises, the caller finds the point at fault by halving."""

    def can_recheck(self, stored: Set[str]) -> bool:
        """Whether these outputs allow a `recheck`. If not, nobody need read them for it."""
        return type(self).recheck is not Kernel.recheck

    def recheck(self, points: Points, stored: Mapping[str, Column]) -> Mapping[int, str] | None:
        """Check a batch again on the CPU: its faults by row, or None if this batch allows no check.

        Besides the outputs, `stored` has `status`.
        """
        return None

    def recompute(self, point: Mapping[str, Any], stored: Mapping[str, Any]) -> str | None:
        """Compute one point by an independent route: how it differs, "" if not, or None without one."""
        return None

    def replay(self, point: Mapping[str, Any], stored: Mapping[str, Any]) -> str | None:
        """As `recompute`, for a small part of a point that is too large for it."""
        return None

    def varying(self, point: Mapping[str, Any]) -> set[str]:
        """The outputs in which right answers to this point may differ."""
        return {name for name, output in self.outputs.items() if output.varies}

    def advice(self, scalars: Mapping[str, Column]) -> list[str]:
        """Warnings about a whole study, each with its remedy, from the scalar outputs that it stored."""
        return []

    def pictures(self, examples: Sequence[Example], scalars: Mapping[str, Floats]) -> Iterable[Picture]:
        """What this kernel's field would draw, the most telling first.

        `examples` are a few solved points, at least one. `scalars` has the numeric parameters and scalar
        outputs of many, with NaN where absent. The kernel need not have been set up for them.
        """
        return ()


def kernel_names() -> list[str]:
    packages = [found.name for found in pkgutil.iter_modules(verikernels.__path__) if found.ispkg]
    return [name for name in packages if not name.startswith("_")]


def load_kernel(name: str) -> Kernel:
    if name not in kernel_names():
        raise InputError(f"there is no kernel '{name}'; {nearest(name, kernel_names())}")
    return importlib.import_module(f"verikernels.{name}.kernel").KERNEL
