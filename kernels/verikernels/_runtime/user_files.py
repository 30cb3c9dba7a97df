"""Telling a user's own files from those of libraries, caches and the system."""

import os
import sysconfig
from functools import cache
from pathlib import Path

# Path.home() raises for an account without a home, as in a container.
HOME = Path(os.path.expanduser("~"))  # noqa: PTH111
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__"}
_NUMBA_CACHE_SUFFIXES = (".nbi", ".nbc")


def cache_folder() -> Path:
    """Return the folder in which generated code is cached."""
    return Path(os.environ.get("XDG_CACHE_HOME") or HOME / ".cache", "verikernels")


def is_users_file(path: Path) -> bool:
    """Whether an absolute path lies outside Python, its installed libraries, our packages and all caches."""
    if _LIBRARY_FOLDERS.intersection(path.parts) or path.suffix in _NUMBA_CACHE_SUFFIXES:
        return False
    caches = [os.environ.get(name) for name in ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR")]
    others = (*_fixed_folders(), cache_folder(), *filter(None, caches))
    return not f"{path}/".startswith(tuple(f"{folder}/" for folder in others))


@cache
def _fixed_folders() -> list[Path]:
    standard_library = Path(sysconfig.get_path("stdlib"))
    kernels = Path(__file__).parents[1]
    return [
        standard_library,
        standard_library.with_name(f"python{sysconfig.get_config_var('py_version_nodot')}.zip"),
        kernels,
        # The other package of this distribution, in a checkout or behind a link.
        kernels.parents[1] / "workflow" / "verisweep",
        kernels.with_name("verisweep"),
        HOME / ".cupy",
        *map(Path, ("/proc", "/sys", "/dev")),
    ]
