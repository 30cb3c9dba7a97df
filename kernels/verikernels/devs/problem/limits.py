"""The limits of a model and of a run."""

MOST_COMPONENTS, MOST_COUPLINGS, MOST_CLASSES = 2**28, 2**30, 48
COUNT_BITS = 16
"""An outbox's stamp holds its number of messages in this many low bits, and its step above them."""
MOST_QUEUED = 2**20
MOST_SAMPLES, MOST_EVENTS = 10**6, 10**8
PREFIX_TRANSITIONS = 10_000
"""A run's prefix, which the audit can replay alone, ends with the step that reaches this many transitions."""
MOST_PORTS, MOST_TABLE_ENTRIES = 2**20, 2**27
MOST_BINS = 2**16
MOST_LAYOUT_WORDS = 4000
"""A layout is an argument of a CUDA kernel, and those may take 32,764 bytes in all."""
