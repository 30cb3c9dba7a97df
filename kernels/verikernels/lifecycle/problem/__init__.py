"""What the solvers and the verifiers share: the model, its grids and its income process."""
