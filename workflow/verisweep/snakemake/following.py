"""Running Snakemake with its output in a log, and showing only what the user needs of it."""

import ctypes
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from verikernels._runtime.user_files import can_write, user_cache
from verisweep.progress_bar import progress_bar, shows_bars
from verisweep.snakemake.events import LISTENING, split_event

_LAST_LINES = 8
_MOST_CAUSES = 3
_JOB_ERROR = re.compile(r"(?:probe|search|generate|solve|verify|gather|report|look): (.*)")
_PR_SET_PDEATHSIG = 1


@dataclass
class Ending:
    """How a run of Snakemake went."""

    log: Path
    exit_code: int = 0
    folders: list[Path] = field(default_factory=list)
    """The results folder of each study that was planned."""
    plans: list[str] = field(default_factory=list)
    """The plan of each."""
    has_executed: bool = False
    """False if Snakemake was asked for something other than running jobs, or refused its flags."""
    causes: list[str] = field(default_factory=list)
    """The errors of our own rules and jobs, each with its remedy."""
    early_output: list[tuple[bool, str]] = field(default_factory=list)
    """The lines from before it began to execute, each with whether it went to stderr."""
    last_lines: deque[str] = field(default_factory=partial(deque, maxlen=_LAST_LINES))

    def failure(self) -> str:
        """Why the run did not finish."""
        if self.causes:
            return "\n".join([*dict.fromkeys(self.causes)][:_MOST_CAUSES])
        return "\n".join(
            [f"Snakemake did not finish. Its output is in {self.log}, and has:", *self.last_lines]
        )


def snakemake_environment() -> dict[str, str]:
    """Snakemake needs a cache that its jobs can see. Without a writable home, that goes beside its logs."""
    if can_write(user_cache() / "snakemake"):
        return dict(os.environ)
    return os.environ | {"XDG_CACHE_HOME": str(Path(".snakemake", "cache").absolute())}


def follow(arguments: list[str]) -> Ending:
    """Run Python with these arguments. An interrupt makes Snakemake cancel its jobs, and is then raised."""
    ending = Ending(Path(".snakemake", "log", f"{time.strftime('%Y-%m-%dT%H%M%S')}.{os.getpid()}.log"))
    ending.log.parent.mkdir(parents=True, exist_ok=True)
    # Snakemake is killed with this process, as it would be if the user had started it.
    die_with_parent = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))
    with (
        ending.log.open("w", encoding="utf-8", buffering=1) as log,
        subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=snakemake_environment() | {LISTENING: str(os.getpid())},
            start_new_session=True,
            preexec_fn=die_with_parent,
        ) as process,
    ):
        display = _Display(ending)
        try:
            for is_stderr, line in _lines_of(process):
                log.write(display.take(is_stderr, line))
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGINT)
            for _, line in _lines_of(process):
                log.write(split_event(line)[0])
            raise
        finally:
            display.close_bar()
    ending.exit_code = process.returncode
    return ending


def _lines_of(process: "subprocess.Popen[bytes]") -> Iterator[tuple[bool, str]]:
    """Each line of the two streams as it comes, with whether it is of stderr."""
    with selectors.DefaultSelector() as selector:
        for stream in (process.stdout, process.stderr):
            assert stream
            selector.register(stream, selectors.EVENT_READ, bytearray())
        while selector.get_map():
            for key, _ in selector.select():
                unfinished, block = key.data, os.read(key.fd, 2**16)
                end = len(unfinished) + block.rfind(b"\n") + 1 if b"\n" in block or not block else 0
                unfinished += block
                for line in unfinished[:end].splitlines(keepends=True):
                    yield key.fileobj is process.stderr, line.decode(errors="replace")
                del unfinished[:end]
                if not block:
                    selector.unregister(key.fileobj)


class _Display:
    """Shows the events on stderr, and notes in `ending` what the run's end will need."""

    def __init__(self, ending: Ending) -> None:
        self._ending = ending
        self._bar: Any = None
        self._progress: dict[str, tuple[int, int]] = {}
        self._has_failed = False

    def take(self, is_stderr: bool, line: str) -> str:
        """Returns the text for the log."""
        text, event = split_event(line)
        if not self._ending.has_executed and text:
            self._ending.early_output.append((is_stderr, text))
        if found := _JOB_ERROR.match(text):
            self._ending.causes.append(found[1])
        # What comes after Snakemake's first report of a failed job only repeats it.
        self._has_failed |= text.startswith(("RuleException", "Exiting because"))
        if text.strip() and not self._has_failed:
            self._ending.last_lines.append(text.rstrip()[:200])
        if event:
            with suppress(BrokenPipeError):
                getattr(self, f"_on_{event[0]}")(*event[1:])
        return text

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _on_say(self, line: str) -> None:
        self._ending.has_executed = True
        self.close_bar()
        print(line, file=sys.stderr, flush=True)

    def _on_error(self, line: str) -> None:
        self._ending.causes.append(line)

    def _on_plan(self, folder: str, plan: str) -> None:
        self._ending.folders.append(Path(folder))
        self._ending.plans.append(plan)

    def _on_time_left(self, line: str) -> None:
        if not shows_bars():
            self._on_say(line)

    def _on_progress(self, study: str, n_solved: int, total: int) -> None:
        if not shows_bars():
            return
        self._progress[study] = n_solved, total
        n_solved, total = map(sum, zip(*self._progress.values(), strict=True))
        if self._bar is None:
            self._bar = progress_bar("solving", total, leave=False)
        self._bar.total = total
        self._bar.set_description("solving" if n_solved < total else "verifying", refresh=False)
        self._bar.update(n_solved - self._bar.n)
