"""The problem as the solver and the verifier share it: batches, generated families and limits."""
