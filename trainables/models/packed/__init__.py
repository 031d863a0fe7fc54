"""The padding-free forward pass: its kernels, and one adapter for each family of encoders."""
