"""Readers that turn each file format, download or in-memory table into rows of cells."""
