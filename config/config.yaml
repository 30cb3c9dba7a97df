# Override any of these with --config KEY=VALUE. README.md in this folder explains them.
studies: config/studies
results: results
backend: auto
