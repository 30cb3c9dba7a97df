"""An exception from a kernel, as the message of a point."""

from verikernels.errors import HostMemoryError

_LONGEST = 1000


def describe_exception(error: BaseException) -> str:
    """One line of valid text. The project's own errors need no type before them."""
    text = " ".join(str(error).replace("\0", "").split())[:_LONGEST].encode(errors="replace").decode()
    return text if type(error).__module__ == "verikernels.errors" else f"{type(error).__name__}: {text}"


def lacks_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, says that the machine's memory is too small."""
    while error and not isinstance(error, MemoryError | HostMemoryError):
        error = error.__context__
    # CuPy's MemoryError is about the device, of which a retry gets no more.
    return error is not None and "cupy" not in type(error).__module__
