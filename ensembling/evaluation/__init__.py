"""Reads predictions and scores them: metrics with confidence intervals, and significance tests."""
