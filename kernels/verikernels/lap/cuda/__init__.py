"""The solver on the GPU: launchers and CUDA sources."""
