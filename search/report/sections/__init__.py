"""The report's sections, one in each file."""
