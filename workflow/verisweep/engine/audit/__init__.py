"""Checking stored answers again: a shard's for the `verify` rule, and a file's for the command."""
