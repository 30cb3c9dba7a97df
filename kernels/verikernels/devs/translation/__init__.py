"""From a subset of Python to straight code on words, which is printed as CUDA C++ and as Python for Numba."""
