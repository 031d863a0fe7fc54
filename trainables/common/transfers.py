"""Uploads to and downloads from S3, several parts at a time. A part whose connection drops is transferred again."""

from collections.abc import Iterator
from typing import IO, Any

PART_BYTES = 2**23
PARTS_AT_ONCE = 8


def path_of(file: IO[bytes]) -> str:
    """Return a path that opens an already open file, even a nameless one, for libraries that accept only paths."""
    file.flush()
    file.seek(0)  # on macOS, a file opened through this path shares the position of the original
    return f"/dev/fd/{file.fileno()}"


def download(fs: Any, path: str) -> Iterator[bytes]:
    """Yield the content of a file on S3 in order, in parts of `PART_BYTES` bytes."""
    starts = range(0, fs.size(path), PART_BYTES)
    for index in range(0, len(starts), PARTS_AT_ONCE):
        batch = starts[index : index + PARTS_AT_ONCE]
        for part in fs.cat_ranges([path] * len(batch), list(batch), [start + PART_BYTES for start in batch]):
            if isinstance(part, Exception):
                raise part
            yield part


def upload(fs: Any, source: bytes | IO[bytes], path: str, exclusive: bool = False) -> None:
    """Upload bytes or an open file to S3. With `exclusive`, raise `FileExistsError` instead of replacing a file."""
    options = {"mode": "create" if exclusive else "overwrite", "chunksize": PART_BYTES}
    if isinstance(source, bytes):
        fs.pipe_file(path, source, max_concurrency=PARTS_AT_ONCE, **options)
    else:
        fs.put_file(path_of(source), path, max_concurrency=PARTS_AT_ONCE, **options)
