# The workflow of `verisweep doctor`. Its rules have the names of a study's, so a profile's settings apply.
from pathlib import Path

from verisweep.snakemake.node_check import CHECKS


include: "common.smk"


BACKEND = "cpu" if SESSION.settings.backend == "cpu" else "cuda"
SEEN = {"results": str(SESSION.results), "studies": str(Path(SESSION.settings.studies).expanduser())}
REQUEST = {"mem_mb": 2000, "runtime": 5}
LOOK = (
    "{params.job} look --view={output.view:q} --results={params.results:q} --studies={params.studies:q} "
    "--backend={params.backend} 2>&1 | tee -- {log:q}"
)


rule login:
    output:
        view=CHECKS / "{check}" / "login.json",
    log:
        CHECKS / "{check}" / "login.log",
    retries: 0
    localrule: True
    conda:
        str(ENVIRONMENTS / "cpu.yaml")
    params:
        **SEEN,
        job=SESSION.command(beside_run=False),
        backend="cpu",
    shell:
        LOOK


rule solve:
    input:
        rules.login.output.view,
    output:
        view=CHECKS / "{check}" / "solve.json",
    log:
        CHECKS / "{check}" / "solve.log",
    retries: 0
    conda:
        str(ENVIRONMENTS / f"{BACKEND}.yaml")
    threads: CLUSTER_THREADS[BACKEND]
    resources:
        **site_resources(solves=True, backend_for=lambda wildcards: BACKEND),
        **REQUEST,
    params:
        **SEEN,
        job=SESSION.command(beside_run=False),
        backend=BACKEND,
    shell:
        LOOK


rule verify:
    input:
        rules.login.output.view,
    output:
        view=CHECKS / "{check}" / "verify.json",
    log:
        CHECKS / "{check}" / "verify.log",
    retries: 0
    conda:
        str(ENVIRONMENTS / "cpu.yaml")
    resources:
        **site_resources(solves=False),
        **REQUEST,
    params:
        **SEEN,
        job=SESSION.command(beside_run=False),
        backend="cpu",
    shell:
        LOOK
