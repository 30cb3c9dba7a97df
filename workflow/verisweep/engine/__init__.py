"""Planning, evaluating, auditing and collecting, as plain functions that know nothing of Snakemake."""
