"""Defines, reads and validates a study's settings, and derives the search space from them."""
