"""A study's text and structure, before any kernel is consulted."""
