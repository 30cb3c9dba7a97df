import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
sys.path[:0] = [str(Path(workflow.basedir, folder)) for folder in ("workflow", "kernels")]
import verisweep
from verisweep.snakemake.internals import leave_promptly


configfile: Path(workflow.basedir, "config", "config.yaml")


include: verisweep.RULES


onsuccess:
    leave_promptly()


rule all:
    default_target: True
    input:
        everything,
