"""The error of stored files. It has a module of its own, so that a command can catch it without HDF5."""


class StoreError(Exception):
    """Stored files are not as a job needs them. The message has the remedy."""
