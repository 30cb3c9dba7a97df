"""The verifier's tolerances. certificate.cu takes its values from here too."""

TOLERANCE = 1e-10
# Nearer to zero than this, a power utility has lost digits to underflow.
SMALLEST = 1e-290
ROUNDING = 2.0**-50
"""The rounding error of a choice's value, as a share of the sizes of its terms."""
RESOLUTION = 1e-3
"""Choices this share of the grid's length apart must differ by more than rounding."""
