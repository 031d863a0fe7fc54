"""Content hashes. Stored keys depend on every byte of this."""

import hashlib
import json
from collections.abc import Iterable


def digest(value: object) -> str:
    """A hash of canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:32]


def digest_rows(rows: Iterable[tuple[str | None, ...]]) -> str:
    """A hash of many rows, in order, without holding them all."""
    state = hashlib.sha256()
    for row in rows:
        state.update(json.dumps(row).encode())
    return state.hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    """A seed that depends on its parts and on nothing else."""
    return int(digest(parts)[:7], 16)
