"""A user's check of one point's answer."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from verikernels.errors import InputError, nearest, shown
from verikernels.verdicts import Verdict

Function = TypeVar("Function", bound=Callable[..., Any])

VERDICTS = ("checked", "reproduced", "proved")
ATTRIBUTE = "verisweep_check"


def checked_by(check: Callable[..., Any], verdict: str = "checked") -> Callable[[Function], Function]:
    """Attach a check to a function of one point, so that its answers can earn a verdict.

    Parameters
    ----------
    check
        Takes any of the point's parameters and outputs, by name, and returns True or False.
    verdict
        What True shows: "checked" for invariants, "reproduced" for an independent computation, or "proved"
        for a certificate.

    Returns
    -------
    A decorator. The function can still be called as before.

    >>> @checked_by(lambda x, value: abs(value * value - x) < 1e-9, verdict="proved")
    ... def root(x: float = 2.0):
    ...     return x**0.5
    >>> root(4.0)
    2.0
    """
    attached = Check(check, verdict)

    def attach(function: Function) -> Function:
        if hasattr(function, ATTRIBUTE):
            raise InputError("the function has a check already; join the two in one")
        setattr(function, ATTRIBUTE, (attached.function, attached.word))
        return function

    return attach


@dataclass(frozen=True)
class Check:
    function: Callable[..., Any]
    word: str

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"the check is {shown(self.function)}; give a function")
        if self.word not in VERDICTS:
            raise InputError(f"verdict = {shown(self.word)}: {nearest(self.word, VERDICTS)}")

    @cached_property
    def verdict(self) -> Verdict:
        return Verdict[self.word.upper()]

    @cached_property
    def _arguments(self) -> list[inspect.Parameter]:
        return [*inspect.signature(self.function).parameters.values()]

    def holds(self, known: Mapping[str, Any]) -> bool:
        """Call the check with those of the parameters and outputs that it names."""
        given: dict[str, Any] = {}
        for argument in self._arguments:
            if argument.kind is argument.VAR_KEYWORD:
                given |= known
            elif argument.name in known:
                given[argument.name] = known[argument.name]
            elif argument.default is argument.empty and argument.kind is not argument.VAR_POSITIONAL:
                raise InputError(
                    f"it takes {argument.name}, which is no parameter and no output of this point; "
                    + nearest(argument.name, known)
                )
        copies = {name: one.copy() if isinstance(one, np.ndarray) else one for name, one in given.items()}
        result = self.function(**copies)
        if isinstance(result, bool):
            return result
        if (flags := np.asarray(result)).dtype != bool or not flags.size:
            raise InputError(f"it returns {shown(result)}; return True or False")
        return bool(flags.all())
