"""The statistical tests, the verifier and the reference. They import nothing from the generators."""
