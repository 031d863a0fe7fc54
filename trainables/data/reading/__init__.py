"""Turns the rows of a table into pairs: columns, label names, row filters and ids."""
