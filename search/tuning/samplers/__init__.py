"""Samplers choose the next trial. They store no state: each run rebuilds them from the recorded trials."""
