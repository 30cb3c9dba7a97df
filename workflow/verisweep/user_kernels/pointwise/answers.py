"""The answers of single points, and the batches of columns that they make."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from verikernels.interface import Outcome
from verikernels.verdicts import Status, Verdict
from verisweep.user_kernels.pointwise.returned import Outputs

PointAnswer = tuple[int, int, str, Outputs]
"""The status, the verdict, the message and the outputs. A plain tuple is the quickest to pickle."""

KILLED = "it was killed, probably for lack of memory; make the point smaller, or use a larger machine"
NOT_STORED = "not stored, as they are no numbers: "
REWRITTEN = "a file outside its folder was written over: "
_MOST_PADDING = 2**16


def failed_answer(message: str) -> PointAnswer:
    return int(Status.ERROR), int(Verdict.UNCHECKED), message, {}


def outcomes_of(answers: Sequence[PointAnswer]) -> Iterator[Outcome]:
    """Cut the answers into stretches whose outputs have the same names and nearly the same shapes."""
    start, form, n_entries, longest = 0, None, 0, 0
    for at, (status, _, _, outputs) in enumerate(answers):
        if status == Status.ERROR:
            continue
        arrays = [(name, one.shape) for name, one in outputs.items() if type(one) is not float]
        own = [*outputs], [(name, shape[1:]) for name, shape in arrays] if arrays else None
        size = sum(outputs[name].size for name, _ in arrays) if arrays else 0
        n_entries, longest = n_entries + size, max(longest, size)
        # Only an array's first axis is padded, and only while that wastes little.
        if form and (own != form or longest * (at + 1 - start) > 2 * n_entries + _MOST_PADDING):
            yield _outcome(answers[start:at])
            start, n_entries, longest = at, size, size
        form = own
    yield _outcome(answers[start:])


def _outcome(answers: Sequence[PointAnswer]) -> Outcome:
    status, verdict, messages, outputs = zip(*answers, strict=True)
    columns: dict[str, Any] = {}
    lengths = {}
    for name, first in next(filter(None, outputs), {}).items():
        if type(first) is float:
            columns[name] = np.array([own.get(name, np.nan) for own in outputs])
            continue
        arrays = [own.get(name, first[:0]) for own in outputs]
        lengths[name] = np.array([*map(len, arrays)])
        columns[name] = np.full((len(arrays), lengths[name].max(), *first.shape[1:]), np.nan)
        for row, array in zip(columns[name], arrays, strict=True):
            row[: len(array)] = array
    texts = {row: text for row, text in enumerate(messages) if text}
    return Outcome(columns, np.array(status, np.int8), np.array(verdict, np.int8), texts, lengths)
