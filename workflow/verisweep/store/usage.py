"""What a user's code depended on when it solved a shard, beyond the points' identities."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from verisweep.store.files import file_sha256, replacing

ABSENT = ""
"""The hash and the stamp of a file that is not there."""


@dataclass
class Usage:
    """A path is relative if it lies in the study's folder, and otherwise absolute."""

    folder: str
    """The study's folder at the time."""
    read: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that was seen to be read or run. A change makes the shard stale."""
    watched: dict[str, str] = field(default_factory=dict)
    """The stamp of each library, listed folder or file that may matter. A change calls for a probe."""
    cohort: str = ""
    """Shards of one cohort were solved together, or have been shown to agree with each other."""
    is_outdated: bool = False
    """Whether a probe gave another answer than its cohort had stored."""

    def add_read(self, path: Path, sha256: str) -> None:
        self.read.setdefault(self._key(path), sha256)

    def add_watched(self, path: Path, stamp: str) -> None:
        self.watched[self._key(path)] = stamp

    def forget(self, path: Path) -> None:
        for form in {Path(os.path.normpath(path)), path.resolve()}:
            self.read.pop(self._key(form), None)
            self.watched.pop(self._key(form), None)

    def merge(self, other: "Usage") -> list[str]:
        """Add what another process used. Returns the files of which the two read different versions."""
        self.watched |= other.watched
        return [name for name, sha256 in other.read.items() if self.read.setdefault(name, sha256) != sha256]

    def edited(self, folder: Path, hash_of: Callable[[Path], str]) -> str:
        """A file that is no longer as it was read, or "". `folder` is where the study lies now."""
        for name, sha256 in self.read.items():
            # A file outside the folder may have moved with the study, or may have stayed behind.
            places = {folder / name, folder / os.path.relpath(Path(self.folder, name), self.folder)}
            if ({hash_of(place) for place in places} - {ABSENT} or {ABSENT}) != {sha256}:
                return name
        return ""

    def is_in_doubt(self, folder: Path, stamp_of: Callable[[Path], str]) -> bool:
        return any(stamp_of(folder / name) != known for name, known in self.watched.items())

    def _key(self, path: Path) -> str:
        return str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)


def content_hash(path: Path) -> str:
    try:
        return file_sha256(path)
    except OSError:
        return ABSENT


def stamp(path: Path) -> str:
    """A cheap sign of change: a file's size and time, or a hash of a folder's names."""
    try:
        if path.is_dir():
            return hashlib.sha256(repr(sorted(entry.name for entry in path.iterdir())).encode()).hexdigest()
        status = path.stat()
    except OSError:
        return ABSENT
    return f"{status.st_size} {status.st_mtime_ns}"


def write_usage(path: Path, usage: Usage) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(asdict(usage), indent=1) + "\n", encoding="utf-8")


def read_usage(path: Path) -> Usage | None:
    """None if there is no readable record, as for a shard of release 0.1.0."""
    try:
        return Usage(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
