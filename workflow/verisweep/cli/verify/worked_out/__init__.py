"""The step of `verisweep verify` for what a study works out from its points: outputs, tables and findings."""

from verisweep.cli.verify.worked_out.check import check_worked_out

__all__ = ["check_worked_out"]
