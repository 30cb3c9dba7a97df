"""What all kernels run on: back ends, CUDA and Numba, threads, and the scope of a user's code."""
