"""Parameters that are a list of numbers, where the study names a table for one."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import numpy as np

from verikernels._tables.profiles import Profile
from verikernels._tables.source import Source
from verikernels._tables.text import naming
from verikernels.errors import InputError, ParameterError
from verikernels.interface import Kernel
from verikernels.parameters import Points, count, describe, first_rows

Profiles = Mapping[str, Mapping[str, Profile]]
"""The profiles that come from files, by parameter and by the study's reference to the file."""


def read_profile(kernel: Kernel, name: str, reference: str, folder: Path) -> Profile:
    source, heading = Source.parse(reference).split_column(folder)
    try:
        with naming(folder / source.path):
            return kernel.read_profile(name, source.under(folder), heading)
    except InputError as error:
        raise ParameterError(name, reference, str(error)) from None


def refuse_misaligned(kernel: Kernel, points: Points, profiles: Profiles) -> None:
    """Refuse a point whose profiles are for different ages, since they are paired by position."""
    parameters = describe(kernel.parameters)
    for one, other in combinations(profiles, 2):
        if (along := parameters[one].along) != parameters[other].along:
            continue
        for row in first_rows([points[one], points[other]], count(points))[0].tolist():
            first, second = (profiles[name].get(points[name][row]) for name in (one, other))
            if not first or not second or first.start is None or second.start is None:
                continue
            if first.start != second.start or not np.isclose(first.step, second.step):
                start = max(first.start, second.start)
                stop = start + (min(len(first.values), len(second.values)) - 1) * first.step
                remedy = (
                    f"its {along}s go from {second.start:g} in steps of {second.step:g}, "
                    f"and those of {one} from {first.start:g} in steps of {first.step:g}; "
                    f"give both the same, as in {{path: FILE, rows: {{{along}: {start:g}-{stop:g}}}}}"
                )
                raise ParameterError(other, points[other][row], remedy, row)


def scales_of(kernel: Kernel, profiles: Profiles) -> dict[str, list[list[float]]]:
    """For each dimension, the distinct pairs of a first position and a step that the files give it."""
    scales: dict[str, list[list[float]]] = {}
    for name, by_reference in profiles.items():
        own = scales.setdefault(describe(kernel.parameters)[name].along, [])
        for profile in by_reference.values():
            if profile.start is not None and [profile.start, profile.step] not in own:
                own.append([profile.start, profile.step])
    return scales
