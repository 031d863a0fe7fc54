"""Reading, checking and splitting premise-hypothesis pairs. Nothing in this package imports torch."""
