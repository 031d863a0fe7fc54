"""Combines several annotators' labels of one pair, and reads labelling tools' exports."""
