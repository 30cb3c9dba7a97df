"""A kernel whose methods run inside the scope of the user's code."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

from verikernels._runtime.user_code import Scope
from verikernels.interface import Kernel

_METHODS = [name for name, member in vars(Kernel).items() if callable(member) and not name.startswith("_")]
# A built-in kernel may load a user's model in these.
_LOADING_METHODS = ["for_study", "with_setup"]
# Unless a kernel has its own, these run no code of the user's. A search calls them in each round.
_PLAIN_METHODS = ["resolve", "revisions", "ignored", "batch_keys"]


def confined(kernel: Kernel, scope: Scope) -> Kernel:
    """A copy that enters the scope for each call. Kernels that its methods return are confined as well."""

    def in_scope(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: object) -> Any:
            with scope.entered():
                result = method(*arguments)
            return confined(result, scope) if isinstance(result, Kernel) else result

        return call

    copied = copy.copy(kernel)
    for name in _METHODS if kernel.runs_user_code else _LOADING_METHODS:
        method = getattr(kernel, name)
        is_plain = name in _PLAIN_METHODS and getattr(method, "__func__", None) is getattr(Kernel, name)
        if not (is_plain or (name == "estimate" and getattr(kernel, "has_constant_costs", False))):
            setattr(copied, name, in_scope(method))
    return copied
