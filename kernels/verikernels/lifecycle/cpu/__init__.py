"""The solvers for the CPU, compiled by Numba."""
