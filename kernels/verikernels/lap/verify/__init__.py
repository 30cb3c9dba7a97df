"""The verifier and the reference implementation. They import nothing from the solvers."""
