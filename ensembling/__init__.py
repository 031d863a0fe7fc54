"""Many models."""
