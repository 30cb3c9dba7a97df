"""The files that a user supplies: models in Python, and Cadmium scenarios in JSON."""
