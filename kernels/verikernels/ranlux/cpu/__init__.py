"""The generator on the CPU, compiled by Numba."""
