"""Translates a subset of Python to C++ for CUDA and to Python for Numba. Both give the interpreter's bits.

`functions.translate_function` compiles a plain function of numbers. A kernel whose users write more than
that subclasses `extension.Extension`, and calls `statements.translate_body` for each function it needs.

Every call is inlined and every tuple is split into scalars, so the generated code holds only bool, int64 and
float64 variables. Where Python would raise, it returns the number of a fault. Whatever is outside the subset
raises `code.Refusal` during translation.
"""
