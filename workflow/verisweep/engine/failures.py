"""An exception from a kernel, as the message of a point."""

_LONGEST = 1000


def describe_exception(error: BaseException) -> str:
    """One line of valid text. The project's own errors need no type before them."""
    text = " ".join(str(error).replace("\0", "").split())[:_LONGEST].encode(errors="replace").decode()
    return text if type(error).__module__ == "verikernels.errors" else f"{type(error).__name__}: {text}"
