"""Reads files, addresses and frames as rows of cells."""
