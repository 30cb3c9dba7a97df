"""Kernels that run a user's code, and what their answers depend on."""
