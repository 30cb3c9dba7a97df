"""Ending Snakemake's process without the second and a half that it would add to every run."""

import gc
import threading


def leave_promptly() -> None:
    """For when every job has finished."""
    # After each job that it starts, the scheduler sets a timer of a second, and Python waits for the last.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()
    # Python's last search for garbage then passes over all that exists now.
    gc.freeze()
