"""Downloads and loads encoders, tokenizes pairs, and runs the forward pass."""
