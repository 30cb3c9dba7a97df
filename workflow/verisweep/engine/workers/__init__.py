"""The processes that run a kernel."""
