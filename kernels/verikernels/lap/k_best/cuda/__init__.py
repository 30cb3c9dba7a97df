"""The ranking on the GPU: its launcher and CUDA source."""
