"""Extends `verikernels._compiler` to translate atomic models: their state, ports, queues and clock."""
