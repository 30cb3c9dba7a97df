"""A program as a kernel: its command, its templates, and reading what it gives."""
