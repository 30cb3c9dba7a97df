"""The generator on the GPU: the launcher, its CUDA source, and the headers for users' kernels."""
