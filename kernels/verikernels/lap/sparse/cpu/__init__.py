"""The steps of the sparse search, compiled by Numba."""
