"""Drives any engine through a batch of runs, and reads and checks the results."""
