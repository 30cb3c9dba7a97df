"""The files that the life-cycle model reads."""
