"""Prompting of language models: building prompts, sending them to a back end, and reading labels from the replies."""
