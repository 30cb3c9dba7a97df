import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
sys.path[:0] = [str(Path(workflow.basedir, folder)) for folder in ("workflow", "kernels")]
import verisweep


configfile: Path(workflow.basedir, "config", "config.yaml")


include: verisweep.RULES


rule all:
    default_target: True
    input:
        everything,
