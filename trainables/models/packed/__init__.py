"""The padding-free forward pass: its kernels, and one adapter for each encoder family."""
