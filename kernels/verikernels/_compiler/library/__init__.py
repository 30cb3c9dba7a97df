"""Functions that are written in the subset, so that the interpreter and both back ends give the same bits."""
