"""Which rivals are installed."""

import importlib.metadata
from pathlib import Path

release_tree: Path | None = None
"""A folder with the files of release 0.1.0, if the whole studies are to be timed against it."""


def installed(distribution: str, name: str = "") -> str:
    """Its name with its version, or "" if it is not there."""
    try:
        return f"{name or distribution} {importlib.metadata.version(distribution)}"
    except importlib.metadata.PackageNotFoundError:
        return ""
