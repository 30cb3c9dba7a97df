"""A user's Python file, run from the text that was read, with its errors told by file and line."""

import hashlib
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

from verikernels.errors import InputError


def run_source(path: str, source: str) -> tuple[ModuleType, list[Path]]:
    """The module, and the files beside it that it imported."""
    folder, before = Path(path).parent, set(sys.modules)
    module = ModuleType(f"user_code_{hashlib.sha256((path + source).encode()).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = path, module
    # Whatever inspects it then reads this very text, whatever becomes of the file.
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    sys.path.append(str(folder))
    try:
        with blamed_on(path):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(str(folder))
        # Another study's files may have the same names.
        names = [name for name in sys.modules.keys() - before if _is_beside(name, folder)]
        siblings = [Path(file) for name in names if (file := sys.modules.pop(name).__file__)]
        for sibling in siblings:
            # Bytecode is dated to the second, so it could outlive an edit.
            with suppress(OSError):
                Path(cache_from_source(sibling)).unlink()
    return module, siblings


@contextmanager
def blamed_on(path: str) -> Iterator[None]:
    """An exception becomes an error that names the line of the user's file."""
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: not valid Python: {error.msg}") from None
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path}{f', line {lines[-1]}' if lines else ''}: {reason}") from error


def _is_beside(name: str, folder: Path) -> bool:
    top = name.partition(".")[0]
    path = Path(getattr(sys.modules[name], "__file__", None) or "")
    return path == folder / f"{top}.py" or path.is_relative_to(folder / top)
