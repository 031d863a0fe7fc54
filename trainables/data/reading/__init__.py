"""Conversion of a table's rows to labelled pairs: finding columns, reading labels, filtering rows and assigning ids."""
