"""Distrusting stored answers. One audit serves the `verify` rule for a shard, and the command for a file."""
