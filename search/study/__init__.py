"""The study folder: its records, what may change in it, its lock and its predictions."""
