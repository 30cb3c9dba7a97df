"""Which rivals are installed."""

import importlib.metadata


def installed(distribution: str, name: str = "") -> str:
    """Its name with its version, or "" if it is not there."""
    try:
        return f"{name or distribution} {importlib.metadata.version(distribution)}"
    except importlib.metadata.PackageNotFoundError:
        return ""
