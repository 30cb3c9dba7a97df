"""The subset for numerical code: the core, with arrays, `math`, NumPy and random draws."""
