"""This package adapts the commands to Python callers: it converts arguments, issues warnings and returns DataFrames.

The public functions import it only when they are called.
"""
