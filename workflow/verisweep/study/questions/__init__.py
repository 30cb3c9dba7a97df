"""What a study asks beyond its points: its own outputs, and its searches with their unknowns."""
