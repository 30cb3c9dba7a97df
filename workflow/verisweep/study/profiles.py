"""Parameters that are a list of numbers, where the study names a CSV column for one."""

import json
from pathlib import Path

import numpy as np

from verikernels.errors import InputError, ParameterError
from verikernels.interface import Kernel
from verikernels.parameters import Parameter, describe
from verisweep.study.sheet import Sheet, split_reference


def read_profile(kernel: Kernel, parameter: Parameter, reference: str, folder: Path) -> str:
    """The column's numbers, as a list in the study would be stored. A column of ages puts them in order."""
    file, column = split_reference(reference, folder)
    others = [parameter.along, *(name for name, p in describe(kernel.parameters).items() if p.along)]
    try:
        sheet = Sheet(folder / file, [column or parameter.name, *others])
        sheet.refuse_lookalikes([parameter.along])
        values = np.array(sheet.numbers(sheet.choose(parameter.name, column, others), needed=True))
        if parameter.along in sheet:
            places = np.array(sheet.numbers(parameter.along, needed=True))
            order = np.argsort(places, kind="stable")
            values, steps = values[order], np.diff(places[order])
            for at in np.flatnonzero((steps == 0) | ~np.isclose(steps, steps.min(initial=np.inf)))[:1]:
                raise InputError(
                    f"{sheet.path}: {parameter.along} {places[order][at]:g} is followed by "
                    f"{places[order][at + 1]:g}; give each {parameter.along} one row, and leave none out"
                )
    except InputError as error:
        raise ParameterError(parameter.name, reference, str(error)) from None
    return json.dumps((values + 0.0).tolist())
