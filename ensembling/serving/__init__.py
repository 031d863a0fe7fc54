"""Writes an export, and predicts with one."""
