"""All that we use of Numba beyond its documented interface. tests/test_jitting.py notices a change."""
