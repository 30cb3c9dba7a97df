"""Numerical methods that work on many problems at once, and ask for all their next points in one batch.

Each is deterministic, and no problem's path depends on the others. None knows of kernels or of the store.
"""
