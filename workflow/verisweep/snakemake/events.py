"""What a run tells the program that started Snakemake, as marked lines among Snakemake's own output."""

import json
import os
from typing import Any

LISTENING = "VERISWEEP_EVENTS"
"""The environment variable that holds the process id of the program that reads the events."""
_MARK = "\x1everisweep "


def is_heard() -> bool:
    """Jobs inherit the variable, but only Snakemake's main process is the listener's child."""
    return os.environ.get(LISTENING) == str(os.getppid())


def emit(kind: str, *content: object) -> None:
    if is_heard():
        os.write(2, f"{_MARK}{json.dumps([kind, *content])}\n".encode())


def split_event(line: str) -> tuple[str, list[Any]]:
    """A line's ordinary text, and its event or []. A job's unfinished line may stand before the event."""
    text, mark, rest = line.partition(_MARK)
    try:
        return (text, json.loads(rest)) if mark else (line, [])
    except ValueError:
        return line, []
