"""This package downloads and loads encoders, tokenizes pairs, and runs the forward pass."""
