"""Kernels that answer one point at a time: a plain function, or a program. See docs/functions.md."""
