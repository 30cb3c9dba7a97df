"""The rules, their jobs and their resources. No other code touches Snakemake."""
