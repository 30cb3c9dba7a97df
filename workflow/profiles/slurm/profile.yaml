# See docs/clusters.md.
executor: slurm
jobs: 50
# Not `config:`, which any --config on the command line would discard.
configfile: settings.yaml
retries: 3
keep-going: true
latency-wait: 60
# For a workflow's other jobs. sacct, the default, never answers on a cluster without accounting.
slurm-status-command: squeue
