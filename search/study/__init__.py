"""The study folder: its records, its lock, its predictions, and which settings may change between runs."""
