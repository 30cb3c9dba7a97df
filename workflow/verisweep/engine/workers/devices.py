"""A user's runs and jobs on one machine take turns on its GPUs: one at a time on each."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

# Not TMPDIR, which a cluster may put on a shared disk, or set apart for each job.
_LOCKS = Path("/tmp")
_POLL_S = 0.02


@contextmanager
def turn_on_devices(uuids: Sequence[str], most: int = 1) -> Iterator[list[int]]:
    """Wait until any of these GPUs is free, and take up to `most` free ones. Gives their places in the list.

    Locks go by UUID, since two runs may number the devices differently. The system frees a dead job's lock.
    """
    locks = [FileLock(_LOCKS / f"verisweep-{os.getuid()}-gpu-{uuid}.lock") for uuid in uuids]
    with ExitStack() as held:
        devices: list[int] = []
        while True:
            for device, lock in enumerate(locks):
                if len(devices) < most:
                    with suppress(Timeout):
                        held.enter_context(lock.acquire(blocking=False))
                        devices.append(device)
            if devices:
                break
            time.sleep(_POLL_S)
        yield devices
