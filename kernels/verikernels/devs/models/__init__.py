"""The built-in models. Each is a file such as a user would write."""

COMPILES_AS_USERS_CODE = True
"""The compiler checks these files, and names their lines in errors, as it does a user's."""
