import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
sys.path[:0] = [str(Path(workflow.basedir, folder)) for folder in ("workflow", "kernels")]


configfile: Path(workflow.basedir, "config", "config.yaml")


include: "workflow/verisweep/rules/common.smk"
include: "workflow/verisweep/rules/study.smk"


rule all:
    default_target: True
    input:
        everything,
