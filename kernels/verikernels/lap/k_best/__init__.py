"""The k cheapest assignments of a dense problem, in order, with a proof that none is missing."""
