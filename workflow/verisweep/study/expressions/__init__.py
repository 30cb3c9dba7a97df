"""The expressions of `derived` and `where`."""
