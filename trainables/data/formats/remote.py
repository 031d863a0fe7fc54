"""Data files at an https:// or hf://datasets/ address, which are downloaded once and then read from a cache."""

import glob
import hashlib
import logging
import os
import re
import shutil
import ssl
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from netrc import NetrcParseError
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nlichain.trainables.common import network
from nlichain.trainables.common.downloads import DATA, Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.formats.tables import SUFFIXES, UNSUPPORTED_SUFFIXES
from nlichain.trainables.data.formats.text_files import MAX_FILE_BYTES

_HUB_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(@[^/]+)?/.*[^/]")
_GZIP_START = b"\x1f\x8b"
_SUFFIX_BY_START = {_GZIP_START: ".gz", b"PAR1\x15": ".parquet", b"PK\x03\x04": ".xlsx", b"ARROW1\0": ".arrow"}


def is_address(text: str) -> bool:
    """Return whether `text` begins with a URL scheme such as `https:` or `hf:`.

    One slash after the scheme is enough, because `Path` removes the second. Such text is then refused as a malformed
    address, and not as a missing file.
    """
    return re.match(r"(?i)\s*(https?|hf|s3|gs|ftp):/", text) is not None


@dataclass(frozen=True)
class Remote:
    """A data file on the web, or a file or glob pattern in a dataset on the Hugging Face Hub.

    Attributes:
        address: The http(s):// or hf://datasets/ address. A malformed one raises ValueError.
        downloads: The cache that holds the download.
        sha256: The checksum that the file must have, if the user gave one.
    """

    address: str
    downloads: Downloads = field(compare=False)
    sha256: str | None = None

    def __post_init__(self) -> None:
        if self.address.lower().startswith("http"):
            parts = urlsplit(self.address)
            if "@" in parts.netloc:
                raise ValueError("the address is stored with the study, so its password belongs in ~/.netrc instead")
            with suppress(ValueError):  # urllib's message would quote the invalid port, which may be a password
                if parts.hostname and parts.port != 0:
                    return
        elif self.repository:
            return
        raise ValueError("an address should be https://HOST/FILE or hf://datasets/OWNER/NAME@REVISION/FILE")

    def __str__(self) -> str:
        """Return the address without its query string, which may hold a secret signature."""
        return self.address if self.repository else re.split("[?#]", self.address)[0]

    @property
    def redacted_address(self) -> str:
        """Return the address for use in a suggested command, with a placeholder instead of its query string."""
        return f"{self}?THE-SAME-QUERY" if "?" in self.address and not self.repository else self.address

    @property
    def repository(self) -> str | None:
        """Return OWNER/NAME for an address on the Hub, or None for a web address."""
        match = _HUB_ADDRESS.fullmatch(self.address)
        return match[1] if match else None

    @property
    def name(self) -> str:
        """Return the file name at the end of the address."""
        return _file_name(str(self))

    @property
    def cache_key(self) -> str:
        """Return the name of this download in the cache."""
        return f"{DATA}/{digest(self.address)}"

    def cached_files(self) -> list[Path] | None:
        """Return the paths of the cached files, or None if they are not downloaded or do not match `sha256`."""
        item = self.downloads.find(self.cache_key)
        return item.files if item and (not self.sha256 or [self.sha256] == list(map(_checksum, item.files))) else None

    def files(self) -> list[Path]:
        """Return the local files, and download them first if needed. Only a pattern on the Hub gives several.

        A new download enters the cache only when `sources.keep_downloads` is called.
        """
        return self.downloads.obtain(self.cache_key, self.cached_files(), self._download, str(self))

    def _download(self, folder: Path) -> None:
        """Download into `folder`. Raise `InputError` for no file, an empty file, a web page or a wrong checksum."""
        with network.explaining(str(self), on_hub=bool(self.repository)):
            (self._download_from_hub if self.repository else self._download_from_web)(folder)
        files = [path for path in folder.rglob("*") if path.is_file()]
        if not files:
            raise InputError(f"{self}: no file on the hub has this name or matches it as a pattern. Check the path.")
        if not any(_start(path).strip() for path in files):
            raise InputError(f"{self}: the server sent an empty file. Check the address.")
        if re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!|\?xml|html|head|body|script)", _start(files[0])):
            raise InputError(
                f"{self}: the download is a web page, such as a login or a preview. Give the address of the raw file."
            )
        if self.sha256 and len(files) > 1:
            raise InputError(
                f"{self}: the pattern matches {len(files)} files, but a `sha256` applies to one file. List each file "
                "with its own `sha256`, or remove `sha256`."
            )
        if self.sha256 and (checksum := _checksum(files[0])) != self.sha256:
            raise InputError(
                f"{self}: its SHA-256 is {checksum}, but the study expects {self.sha256}. The download was deleted. "
                "Check the address, or correct `sha256` if you trust the file as it is now."
            )

    def _download_from_web(self, folder: Path) -> None:
        """Download the file, and give it the suffix of its format, by which it is read."""
        body = folder / "body"
        logging.getLogger("httpx2").addFilter(_has_no_query)
        with _web_client() as client, network.supervised(client), client.stream("GET", self.address) as response:
            self._check_size(int(response.raise_for_status().headers.get("Content-Length", 0)))
            self._write(response.iter_raw(), body)  # httpx2 would unpack half of a gzip body without an error
        names = map(_file_name, (str(self), network.offered_name(response), response.url.path))
        name = next((name for name in names if name.lower().endswith(SUFFIXES + UNSUPPORTED_SUFFIXES)), self.name)
        # A server may call a .gz file's own compression an encoding, or may really have compressed it again.
        if re.search("(?i)gzip|deflate", response.headers.get("Content-Encoding", "")) and (
            not name.lower().endswith(".gz") or next(network.unpacked(body), b"").startswith(_GZIP_START)
        ):
            self._write(network.unpacked(body), folder / "unpacked").replace(body)
        suffix = next((suffix for start, suffix in _SUFFIX_BY_START.items() if _start(body).startswith(start)), "")
        name = re.sub(r"(?i)\.gz$", "", name[-60:]) or "pairs"
        body.rename(folder / (name if name.lower().endswith((suffix, *UNSUPPORTED_SUFFIXES)) else name + suffix))

    def _write(self, blocks: Iterator[bytes], path: Path) -> Path:
        with path.open("wb") as stream:
            for block in blocks:
                self._check_size(stream.tell() + len(block))
                stream.write(block)
        return path

    def _check_size(self, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise InputError(f"{self}: the file is larger than the limit of 8 GB. Use a part of it.")

    def _download_from_hub(self, folder: Path) -> None:
        from huggingface_hub import hf_hub_download, parse_hf_uri, snapshot_download

        uri = parse_hf_uri(self.address)
        options: dict[str, Any] = {"repo_type": "dataset", "revision": uri.revision, "local_dir": folder}
        with network.hub_requests(uri.id, uri.revision, "dataset"):
            if glob.has_magic(uri.path_in_repo):
                snapshot_download(uri.id, **options, **_hub_filters(uri.path_in_repo))
            else:
                hf_hub_download(uri.id, uri.path_in_repo, **options)
        shutil.rmtree(folder / ".cache", ignore_errors=True)  # metadata that the hub's client writes


def _file_name(address: str) -> str:
    last_part = re.split(r"[/\\\0]", unquote(address))[-1]
    return last_part[-100:] if last_part.strip(".") else "pairs"


def _start(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(1024)


def _web_client() -> Any:
    """Return an httpx2 client. It reads proxies and SSL_CERT_FILE itself, and is given the CA bundle and netrc file."""
    import httpx2

    def add_netrc_login(request: httpx2.Request) -> None:
        # This is a hook, and not `auth=`, so that the host of each redirect gets its own login.
        with suppress(OSError, NetrcParseError, UnicodeError, RuntimeError):  # RuntimeError: there is no home folder
            next(httpx2.NetRCAuth(str(Path(os.environ.get("NETRC", "~/.netrc")).expanduser())).auth_flow(request))

    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE", "")
    try:
        certificates: dict[str, Any] = {"capath" if Path(bundle).is_dir() else "cafile": bundle}
        return httpx2.Client(
            verify=ssl.create_default_context(**certificates) if bundle else True,
            headers={"Accept-Encoding": "gzip"},
            follow_redirects=True,
            max_redirects=30,
            timeout=httpx2.Timeout(network.STALL_SECONDS, connect=network.PATIENCE),
            event_hooks={"request": [add_netrc_login]},
        )
    except OSError as error:
        raise InputError(
            f"The CA certificates for downloads cannot be loaded ({error.strerror}). Correct or unset "
            "REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE or SSL_CERT_FILE."
        ) from None
    except (ImportError, ValueError, httpx2.InvalidURL):  # not quoted, because a proxy's address may hold a password
        raise InputError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Correct its address. For a SOCKS "
            "proxy, run `pip install socksio`."
        ) from None


def _has_no_query(record: logging.LogRecord) -> bool:
    """Return whether httpx2 may log a record. It logs each address, whose query string may hold a secret signature."""
    return "?" not in record.getMessage()


def _hub_filters(pattern: str) -> dict[str, Any]:
    """Return the `snapshot_download` arguments under which a glob pattern matches the same files as on a local disk.

    In the hub's client, `*` also matches across folders, and `**/` must match at least one folder.
    """
    if "**" in pattern:
        return {"allow_patterns": [pattern, pattern.replace("**/", "")]}
    return {"allow_patterns": pattern, "ignore_patterns": "*/" * (pattern.count("/") + 1) + "*"}


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
