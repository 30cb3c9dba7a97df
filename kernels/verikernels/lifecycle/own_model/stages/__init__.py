"""The solver, in the compiler's subset. `m` comes from translation/machine.py, and `at` is an index."""
