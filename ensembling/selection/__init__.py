"""Selects an ensemble's members, operator and temperature from their dev probabilities."""
