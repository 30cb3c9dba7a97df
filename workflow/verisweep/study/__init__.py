"""From a study file to columns of checked points, each with its identity."""
