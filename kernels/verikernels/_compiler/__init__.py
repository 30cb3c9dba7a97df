"""Translates a subset of Python to C++ for CUDA, and to Python for Numba."""
