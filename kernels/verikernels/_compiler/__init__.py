"""Translates a subset of Python to C++ for CUDA and to Python for Numba. Both give the interpreter's bits.

This folder has the core: numbers, tuples, branches, loops and calls. A kernel whose users write more
subclasses `extension.Extension`, and calls `statements.translate_body` for each function it needs.

    library/          maths and random draws, written in the subset
    numerical/        the core with arrays, `math`, NumPy and `rng`, and the interpreter that goes with it
    point_functions/  a function of one point in that subset, run for many points

Calls are inlined and every tuple is split into scalars, so the generated code holds only bool, int64 and
float64 variables. Where Python would raise, it returns the number of a fault. Whatever is outside the subset
raises `code.Refusal` during translation.
"""
