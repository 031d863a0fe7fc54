"""Adapts the commands to Python callers: converts arguments, issues warnings and returns DataFrames.

The public functions import this package only when they are called.
"""
