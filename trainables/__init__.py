"""Reads data, and trains or prompts one model at a time. Only the two exceptions are public."""

from nlichain.trainables.common.errors import InputError, RunError

__all__ = ["InputError", "RunError"]
