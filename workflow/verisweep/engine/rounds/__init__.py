"""The rounds of a search: many small sets of points, each of which is needed before the next is known."""
