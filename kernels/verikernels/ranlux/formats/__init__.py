"""The formats in which a generator is saved and restored."""
