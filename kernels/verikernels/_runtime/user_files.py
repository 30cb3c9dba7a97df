"""Where our caches lie, and telling a user's own files from those of libraries, caches and the system."""

import os
import sysconfig
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

# Path.home() raises for an account without a home, as in a container.
HOME = Path(os.path.expanduser("~"))  # noqa: PTH111
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__"}
_NUMBA_CACHE_SUFFIXES = (".nbi", ".nbc")


def cache_folder() -> Path:
    """Return the folder in which generated code is cached. Without a writable home it is a temporary one."""
    return _writable_or_temporary(user_cache() / "verikernels")


def place_cupy_cache() -> None:
    """Call this before CuPy is imported. It raises if it cannot write its cache, which is in the home."""
    if "CUPY_CACHE_DIR" not in os.environ and not can_write(HOME / ".cupy" / "kernel_cache"):
        os.environ["CUPY_CACHE_DIR"] = str(cache_folder() / "cupy")


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or HOME / ".cache")


def can_write(folder: Path) -> bool:
    """Whether files can be put in this folder, once it is made."""
    # Path.exists raises where a parent cannot be entered.
    existing = next((path for path in (folder, *folder.parents) if os.path.exists(path)), folder)  # noqa: PTH110
    return folder.is_absolute() and existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


@cache
def _writable_or_temporary(folder: Path) -> Path:
    if can_write(folder):
        return folder
    # A read-only container may have only the last.
    for place in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/dev/shm")):
        with suppress(OSError):
            (own := Path(place, f"verikernels-{os.getuid()}").absolute()).mkdir(0o700, exist_ok=True)
            # What lies here is run, so no other user may have made the folder, or be able to write to it.
            if (found := own.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
                return own
            return Path(tempfile.mkdtemp(prefix="verikernels-", dir=own.parent))
    return folder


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
