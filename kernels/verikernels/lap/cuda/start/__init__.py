"""The cold start of a problem that one block holds."""
