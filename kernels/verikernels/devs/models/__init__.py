"""The built-in models. Each is a file such as a user would write."""
