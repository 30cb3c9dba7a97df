"""The ranking on the CPU, compiled by Numba."""
