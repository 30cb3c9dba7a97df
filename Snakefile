import atexit
import gc
import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
sys.path[:0] = [str(Path(workflow.basedir, folder)) for folder in ("workflow", "kernels")]
import verisweep

# Python's last search for garbage would add half a second to every run.
atexit.register(gc.freeze)


configfile: Path(workflow.basedir, "config", "config.yaml")


include: verisweep.RULES


rule all:
    default_target: True
    input:
        everything,
