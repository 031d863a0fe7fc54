"""Hashes of content. Stored keys are made with these functions, so their results must never change."""

import hashlib
import json
from collections.abc import Iterable


def digest(value: object) -> str:
    """Return a hash of the value's canonical JSON form, as 32 hexadecimal digits."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:32]


def digest_rows(rows: Iterable[tuple[str | None, ...]]) -> str:
    """Return a hash of the rows in their order, as 32 hexadecimal digits, reading one row at a time."""
    state = hashlib.sha256()
    for row in rows:
        state.update(json.dumps(row).encode())
    return state.hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    """Return a random seed below 2**28 that depends only on `parts`, which must be JSON values."""
    return int(digest(parts)[:7], 16)
