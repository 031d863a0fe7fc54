"""The study file: its schema, its loader, and the search space that it spans."""
