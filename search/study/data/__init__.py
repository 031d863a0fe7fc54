"""A study's pairs: which split each is in, their text, and the data check."""
