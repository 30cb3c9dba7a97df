"""What we know of SLURM itself. internals/slurm_executor.py joins it to Snakemake."""
