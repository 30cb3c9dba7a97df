"""From shards to results.h5 and summary.csv."""
