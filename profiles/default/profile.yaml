# Snakemake finds this beside the Snakefile, for every run. With it, a killed run needs no flags to go on.
# Each study's folder has a lock of its own, which ends with its process; Snakemake's would stay behind.
nolock: true
rerun-incomplete: true
# The default starts a solver for each choice, which the jobs here do not repay.
scheduler: greedy
