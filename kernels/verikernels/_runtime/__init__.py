"""The runtime that all kernels share: back ends, CUDA, Numba, threads, and running users' code."""
