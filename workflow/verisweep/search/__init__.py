"""Studies that choose their own points: fit, optimize, solve_for, and replicates until a precision."""
