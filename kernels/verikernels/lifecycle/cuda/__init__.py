"""The solvers for the GPU: CUDA sources and their launchers."""
