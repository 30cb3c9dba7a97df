"""The CUDA engine and its launcher."""
