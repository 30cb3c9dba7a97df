"""`verisweep verify`: what can be shown of a results.h5, alone or beside its shards."""
