"""This package implements the padding-free step: its kernels, and one adapter for each family of encoders."""
