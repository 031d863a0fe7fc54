"""Scores predictions: metrics with intervals, and significance tests."""
