"""The reference simulator, which runs a model in plain Python to check the compiled engines."""
