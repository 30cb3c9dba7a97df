# Plans and shards are named after their content and never change, so their times mean nothing: `ancient`.


include: "common.smk"


checkpoint probe:
    """Solve a few stored points of a user's kernel again, or time new ones. The plan depends on the outcome."""
    input:
        plan=FOLDER.probe("{plan}"),
    output:
        probed=FOLDER.probed("{plan}"),
    log:
        log_file("{plan}.probe"),
    conda:
        solve_environment
    threads: solve_threads
    resources:
        **site_resources(solves=True),
        mem_mb=solve_resource("mem_mb"),
        runtime=solve_resource("runtime"),
        gpu_turns=gpu_turns,
    params:
        job=command,
        threads=usable_threads,
    shell:
        "{params.job} probe --plan={input.plan:q} --threads={params.threads} 2>&1 | tee -- {log:q}"


checkpoint search:
    """Choose and solve a search's points, to its end or to a round that needs jobs of its own."""
    input:
        plan=FOLDER.probe("{plan}"),
        checks=due_round,
    output:
        searched=FOLDER.searched("{plan}"),
    log:
        log_file("{plan}.search"),
    conda:
        solve_environment
    threads: solve_threads
    resources:
        **site_resources(solves=True),
        mem_mb=solve_resource("mem_mb"),
        runtime=solve_resource("runtime"),
        gpu_turns=gpu_turns,
    params:
        job=command,
        threads=usable_threads,
    shell:
        "{params.job} search --plan={input.plan:q} --threads={params.threads} 2>&1 | tee -- {log:q}"


rule generate:
    """Freeze the study, and the points of each new shard."""
    output:
        plan=FOLDER.plan("{plan}"),
    log:
        log_file("{plan}.generate"),
    priority: 2
    retries: 0
    localrule: True
    conda:
        str(ENVIRONMENTS / "cpu.yaml")
    params:
        job=local_command,
        threads=local_solve_threads,
    shell:
        "{params.job} generate --plan={output.plan:q} --threads={params.threads} 2>&1 | tee -- {log:q}"


rule solve:
    """Solve a shard, and verify each point while its arrays are in memory."""
    input:
        plan=ancient(FOLDER.plan("{plan}")),
    output:
        # Snakemake touches each output, and a large shard is hashed again whenever its time has changed.
        manifest=FOLDER.manifest("{plan}-{index}"),
    log:
        log_file("{plan}-{index}.solve"),
    priority: 1
    conda:
        solve_environment
    threads: solve_threads
    resources:
        **site_resources(solves=True),
        mem_mb=solve_resource("mem_mb"),
        runtime=solve_resource("runtime"),
        gpu_turns=gpu_turns,
    params:
        job=command,
        threads=usable_threads,
        verify_threads=local_verify_threads,
    shell:
        "{params.job} solve --plan={input.plan:q} --shard={wildcards.plan}-{wildcards.index} "
        "--threads={params.threads} --verify-threads={params.verify_threads} 2>&1 | tee -- {log:q}"


rule verify:
    """Check the stored shard on the CPU, and recompute a sample of it."""
    input:
        plan=ancient(FOLDER.plan("{plan}")),
        manifest=new_shard,
    output:
        check=FOLDER.check("{shard}", "{plan}"),
    log:
        log_file("{shard}.verify.{plan}"),
    conda:
        str(ENVIRONMENTS / "cpu.yaml")
    threads: verify_threads
    resources:
        **site_resources(solves=False),
        mem_mb=verify_resource("mem_mb"),
        runtime=verify_resource("runtime"),
    params:
        job=command,
        threads=usable_verify_threads,
    shell:
        "{params.job} verify --plan={input.plan:q} --shard={wildcards.shard} --threads={params.threads} "
        "2>&1 | tee -- {log:q}"


rule gather:
    """Bring old and new shards into study order, and then swap the results for the earlier ones."""
    input:
        plan=FOLDER.plan("{plan}"),
        checks=checks_of,
    output:
        gathered=FOLDER.gathered("{plan}"),
    log:
        log_file("{plan}.gather"),
    retries: 0
    localrule: True
    conda:
        str(ENVIRONMENTS / "cpu.yaml")
    params:
        job=local_command,
        threads=usable_local_threads,
    shell:
        "{params.job} gather --plan={input.plan:q} --threads={params.threads} 2>&1 | tee -- {log:q}"


rule collect:
    """Name the results. With a command this rule would lose them, as Snakemake first deletes its outputs."""
    input:
        unpack(collect_inputs),
    output:
        results=FOLDER.results,
        summary=FOLDER.summary,
    localrule: True


rule report:
    """Draw what the study found."""
    input:
        results=FOLDER.results,
    output:
        page=FOLDER.report,
    log:
        log_file("report"),
    retries: 0
    localrule: True
    conda:
        str(ENVIRONMENTS / "cpu.yaml")
    params:
        job=local_command,
        threads=usable_local_threads,
    shell:
        "{params.job} report --threads={params.threads} -- {input.results:q} 2>&1 | tee -- {log:q}"


rule conclude:
    """Fail if any point did. Needing the plans makes a new one run even where old results exist."""
    input:
        results=all_results,
        reports=all_reports,
        plans=all_plans,
    output:
        passed=SESSION.results / ".passed" / "{run}",
    log:
        SESSION.results / ".passed" / "{run}.log",
    retries: 0
    localrule: True
    conda:
        str(ENVIRONMENTS / "cpu.yaml")
    params:
        job=local_command,
    shell:
        "{params.job} conclude --passed={output.passed:q} -- {input.results:q} 2>&1 | tee -- {log:q}"
