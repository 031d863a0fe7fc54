"""Encoders: fetching, loading, tokenising and the forward pass."""
