"""What a model declares, and its grids, chains and shocks as numbers."""
