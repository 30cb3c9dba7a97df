"""Finding the line of a user's code at which a point went wrong."""

import os
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

from verikernels._runtime.user_files import is_users_file
from verisweep.engine.failures import describe_exception

# A frame in what `faulthandler` prints.
_DUMPED_FRAME = re.compile(r'(?m)^  File "(.*)", line (\d+) in (.*)$')
_ESCAPE = re.compile(r"\\(?:x(..)|u(.{4})|U(.{8}))")


def blame_exception(error: BaseException, folder: Path) -> str:
    frames = [(f.filename, f.lineno or 0, f.name) for f in traceback.extract_tb(error.__traceback__)]
    return _place(reversed(frames), folder) + describe_exception(error)


def blame_dump(output: str, folder: Path) -> str:
    """The start of a message, from the output of a process whose `faulthandler` has printed its stack."""
    stack = output.rpartition("(most recent call first)")[2]
    frames = ((_unescaped(file), int(line), name) for file, line, name in _DUMPED_FRAME.findall(stack))
    return _place(frames, folder)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1] or found[2] or found[3], 16)), text)


def _place(frames: Iterable[tuple[str, int, str]], folder: Path) -> str:
    """Name the first frame that is the user's. The frames run from the innermost outwards."""
    for file, line, function in frames:
        if "verisweep/user_kernels/" in file:
            break
        if not file.startswith("<frozen") and is_users_file(path := folder / file):
            # A notebook's cell has no file.
            shown = f"{os.path.relpath(path, folder)}, " if path.is_file() else ""
            return f"{shown}line {line}, in {function}: "
    return ""
