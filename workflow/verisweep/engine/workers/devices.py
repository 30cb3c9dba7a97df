"""A user's solve jobs on one machine take turns on its GPUs: one job on each."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

# Not TMPDIR, which a cluster may put on a shared disk, or set apart for each job.
_LOCKS = Path("/tmp")
_POLL_S = 0.02


@contextmanager
def turn_on_device(uuids: Sequence[str]) -> Iterator[int]:
    """Wait for any of these to be free, and give its place in the list.

    Locks go by UUID, since two runs may number the devices differently. The system frees a dead job's lock.
    """
    locks = [FileLock(_LOCKS / f"verisweep-{os.getuid()}-gpu-{uuid}.lock") for uuid in uuids]
    while True:
        for device, lock in enumerate(locks):
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                continue
            with held:
                yield device
            return
        time.sleep(_POLL_S)
