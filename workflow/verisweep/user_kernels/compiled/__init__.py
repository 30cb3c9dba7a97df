"""A function of one point that our compiler runs, as a batched kernel."""
