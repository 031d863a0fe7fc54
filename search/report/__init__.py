"""Presents a study's results: summary.json, an HTML report with its tables and plots, and an export's model card."""
