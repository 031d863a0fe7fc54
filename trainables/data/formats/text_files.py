"""Opening a user's file as text, within the stated limits."""

import errno
import gzip
import io
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO, cast

from charset_normalizer import from_bytes

from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.data.formats.locations import Place, line_in

MAX_ROW_CHARACTERS = 1_000_000
MAX_FILE_BYTES = 8 * 2**30
MAX_PACKING_RATIO = 100
ALWAYS_UNPACKED_BYTES = 256 * 2**20
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference: valid UTF-8 is nearly always valid cp1252 too
_BLOCK = 2**20


def check_size(path: Path, unpacked: int) -> None:
    limit = min(MAX_FILE_BYTES, max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * path.stat().st_size))
    if unpacked > limit:
        raise InputError(
            f"{path}: holds more than the limit of {limit // 2**20:,} MB (8 GB a file; a packed file may unpack to "
            f"256 MB, or to {MAX_PACKING_RATIO} times its size). Unpack it yourself, or use a part of it."
        )


class TooLong(InputError):
    pass


def too_long(path: Place, line: int) -> InputError:
    return TooLong(
        f"{line_in(path, line)}: a row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Put one pair in each row."
    )


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn the ways in which a file can be unreadable into a message."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path}: is a folder. Name a file in it.") from None
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8, UTF-16 or Windows-1252 text throughout. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}). Check its permissions, or copy it again.") from None


def _open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))


class TextFile:
    """A text file that can be streamed several times, in constant memory. Use it inside `readable`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        matches = from_bytes(self._measure(), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
        possible = [name for name in ENCODINGS if any(name in match.could_be_from_charset for match in matches)]
        if not possible:
            raise UnicodeError
        self.encoding = possible[0].replace("utf_8", "utf_8_sig")

    def _measure(self) -> bytes:
        """Hold the file to the size limit before any of it is parsed. Returns its first block that is not ASCII."""
        check_size(self.path, self.path.stat().st_size)
        sample, size = b"", 0
        with _open_bytes(self.path) as stream:
            while block := stream.read(_BLOCK):
                if sample.isascii():
                    while not block[-2:].isascii() and len(block) < _BLOCK + 4096 and (more := stream.read(2)):
                        block += more  # end on a whole character
                    sample = block if not block.isascii() else block[:256]
                size += len(block)
                check_size(self.path, size)
        return sample

    def open(self) -> TextIO:
        return io.TextIOWrapper(_open_bytes(self.path), encoding=self.encoding)

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            number = 0
            while line := stream.readline(MAX_ROW_CHARACTERS + 1):
                number += 1
                if len(line) > MAX_ROW_CHARACTERS:
                    raise too_long(self.path, number)
                if "\0" in line:
                    raise InputError(
                        f"{self.path}, line {number}: holds a NUL character, as binary files and UTF-16 without a "
                        "byte-order mark do. Save it as UTF-8 text."
                    )
                yield line


def read_text(path: Path) -> str:
    """A whole text file."""
    with readable(path), TextFile(path).open() as stream:
        return stream.read()


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a text file that appears whole or not at all."""
    draft = path.absolute().parent / f".{uuid.uuid4().hex}.part"
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        draft.parent.mkdir(parents=True, exist_ok=True)
        in_place = path.exists() and not path.is_file()  # such as /dev/stdout
        stream = (path if in_place else draft).open("w", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another --out.") from None
    try:
        with stream:
            yield stream
        if not in_place:
            draft.replace(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)
