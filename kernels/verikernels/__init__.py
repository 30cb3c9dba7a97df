"""Verified solvers for CUDA and the CPU: arrays in, arrays out. Each kernel is a subpackage."""

from verikernels.errors import BackendError, InputError
from verikernels.verdicts import Status, Verdict

__all__ = ["BackendError", "InputError", "Status", "Verdict"]
