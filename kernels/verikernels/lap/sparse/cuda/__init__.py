"""The steps of the sparse search, in CUDA."""
