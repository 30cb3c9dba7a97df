"""A kernel for tests of the workflow."""
