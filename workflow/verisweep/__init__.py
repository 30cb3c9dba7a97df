"""Parameter studies with a verdict on every point.

The interface is the study file, the workflow and the command line, with the few names here.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from verikernels import Status
    from verikernels.interface import Output
    from verisweep.store.results_reader import open_results

__version__ = "0.2.0.dev0"
__all__ = ["RULES", "Output", "Status", "__version__", "open_results"]

RULES = str(Path(__file__).parent / "snakemake" / "rules" / "study.smk")
"""For another Snakemake workflow to use as a module."""

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Output": "verikernels.interface",
    "Status": "verikernels",
    "open_results": "verisweep.store.results_reader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'verisweep' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
