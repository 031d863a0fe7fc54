"""Builds the report's sections, one in each module."""
