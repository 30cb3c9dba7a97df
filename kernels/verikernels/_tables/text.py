"""Reading a file's bytes, and turning them into text."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from verikernels._runtime.backends import require_memory
from verikernels.errors import InputError, ParameterError


def open_bytes(path: Path) -> io.BufferedIOBase:
    """Open a file for reading, and decompress it if it is gzipped."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if zipped else path.open("rb")


def as_path(given: object) -> Path:
    """Check the argument `path` of a public function."""
    name = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(name, str) or not name or "\0" in name:
        raise ParameterError("path", given, "give the name of a file, as a str or a Path")
    if "\n" in name and not os.path.exists(name):  # noqa: PTH110 (Path raises for a long name)
        raise ParameterError("path", given, "give the name of a file, and not its content")
    return Path(name)


def read_bytes(path: Path) -> bytes:
    """Read a whole file, after checking that its bytes and its text fit in memory."""
    try:
        with open_bytes(path) as file:
            size = file.seek(0, io.SEEK_END)
            require_memory(3.0 * size, "cpu", f"reading {path}", "split it, or use a machine with more")
            file.seek(0)
            return file.read()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut off or damaged: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    """Read YAML, JSON or Python source, all of which are UTF-8."""
    with suppress(UnicodeDecodeError):
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
        if "\0" not in text:
            return text
    raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")


def decode(content: bytes) -> str:
    """Decode a data file, whatever program saved it. Lines end in a line feed."""
    import ftfy

    try:
        text = ftfy.guess_bytes(content)[0].removeprefix("\ufeff")
    except UnicodeError:
        raise InputError("the file is cut off inside a character; save it again") from None
    if "\0" in text:
        raise InputError("the file holds zero bytes, so it is not text; save it as 'CSV UTF-8'")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Put a file's name before the message of an `InputError`, unless the message starts with it."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
