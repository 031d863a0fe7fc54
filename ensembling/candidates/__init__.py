"""Models of any kind with their predictions: what selection, evaluation, the report and export read."""
