"""One model: its data, its stages and its store. Nothing here is public except the two errors."""

from nlichain.trainables.common.errors import InputError, RunError

__all__ = ["InputError", "RunError"]
