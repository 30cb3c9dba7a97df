"""The verifier of a ranking. It imports nothing from the searches."""
