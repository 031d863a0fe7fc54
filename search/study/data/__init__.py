"""A study's own splits of its pairs, and its data check."""
