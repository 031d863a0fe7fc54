"""The conclusions: summary.json, one self-contained page with its tables as CSV and LaTeX, and the model card."""
