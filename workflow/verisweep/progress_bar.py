"""A progress bar for a terminal or a notebook. A pipe or a log gets none."""

import sys
from typing import Any

# Shorter work shows no bar, so that a loop of quick calls prints nothing.
_DELAY_S = 1.0


def shows_bars() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress_bar(label: str, total: int | None, *, leave: bool = True) -> Any:
    """A tqdm bar that counts points."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        # Otherwise tqdm leaves a thread running.
        monitor_interval = 0

    return Bar(desc=label, total=total, unit=" points", miniters=0, delay=_DELAY_S, leave=leave)
