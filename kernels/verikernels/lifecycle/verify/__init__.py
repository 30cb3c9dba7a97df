"""Certificates and reference solutions. They import nothing from the solvers."""
