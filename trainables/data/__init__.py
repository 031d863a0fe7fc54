"""Pairs, and the files that they come from. Imports no torch."""
