"""The certificate and the reference for sparse problems. They import nothing from the search."""
