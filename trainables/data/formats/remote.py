"""Data files at an https:// or hf://datasets/ address, which are downloaded once and then read from a cache."""

import codecs
import glob
import hashlib
import logging
import os
import re
import shutil
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from netrc import NetrcParseError
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nlichain.trainables.common import network
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.network import Unreachable
from nlichain.trainables.data.formats.text_files import MAX_FILE_BYTES

STALL_SECONDS = 60
_HUB_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(@[^/]+)?/.*[^/]")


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
        """Return the file name at the end of the address. Its suffix determines how the file is read."""
        last_part = re.split(r"[/\\\0]", unquote(str(self)))[-1]
        return last_part[-100:] if last_part.strip(".") else "pairs"

    @property
    def _cache_key(self) -> str:
        return f"data/{digest(self.address)}"

    @property
    def folder(self) -> Path:
        """Return the folder of this download in the cache."""
        return self.downloads.folder / self._cache_key

    def cached_files(self) -> list[Path] | None:
        """Return the paths of the cached files, or None if they are not downloaded or do not match `sha256`."""
        item = self.downloads.find(self._cache_key)
        return item.files if item and (not self.sha256 or [self.sha256] == list(map(_checksum, item.files))) else None

    def files(self) -> list[Path]:
        """Return the local files, and download them first if needed. Only a pattern on the Hub gives several."""
        if files := self.cached_files():
            return files
        if self.downloads.offline:
            raise Unreachable(f"{self}: this file is not downloaded. `nlichain run` or `nlichain fetch` downloads it.")
        return self.downloads.add(self._cache_key, self._download).files

    def _download(self, folder: Path) -> None:
        """Download into `folder`. Raise `InputError` for no file, an empty file, a web page or a wrong checksum."""
        if self.repository:
            self._download_from_hub(folder)
        else:
            self._download_from_web(folder / self.name)
        files = [path for path in folder.rglob("*") if path.is_file()]
        if not files:
            raise InputError(f"{self}: no file on the hub has this name or matches it as a pattern. Check the path.")
        with files[0].open("rb") as stream:
            start = stream.read(1024).removeprefix(codecs.BOM_UTF8).strip()
        if not start and len(files) == 1:
            raise InputError(f"{self}: the server sent an empty file. Check the address.")
        if re.match(rb"(?i)<(!|\?xml|html|head|body|script)", start):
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

    def _download_from_web(self, path: Path) -> None:
        import httpx2

        logging.getLogger("httpx2").addFilter(_has_no_query)
        response = None
        try:
            with _web_client() as client, client.stream("GET", self.address) as response:
                if response.is_error:
                    code = response.status_code
                    raise InputError(f"{self}: the server returned {code} {response.reason_phrase}. {_remedy(code)}.")
                self._check_size(int(response.headers.get("Content-Length", 0)))
                with path.open("wb") as stream:
                    for block in response.iter_bytes(2**20):
                        self._check_size(stream.tell() + len(block))
                        stream.write(block)
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            # The library's message is never quoted, because it may contain the query string.
            if response is None and _is_tls_failure(error):
                raise InputError(
                    f"{self}: the server's certificate is not trusted. Set REQUESTS_CA_BUNDLE to the file that holds "
                    "your organisation's CA certificates."
                ) from None
            no_response = response is None and isinstance(error, httpx2.TransportError)
            if no_response or isinstance(error, httpx2.TimeoutException):
                raise Unreachable(f"{self}: the host does not answer. Check the address and the connection.") from None
            raise InputError(
                f"{self}: the download was interrupted ({type(error).__name__}), and the partial file was deleted. "
                "Try again."
            ) from None

    def _check_size(self, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise InputError(f"{self}: the file is larger than the limit of 8 GB. Use a part of it.")

    def _download_from_hub(self, folder: Path) -> None:
        from huggingface_hub import hf_hub_download, parse_hf_uri, snapshot_download, utils

        utils.disable_progress_bars()
        try:
            uri = parse_hf_uri(self.address)
            if refusal := network.ask_hub(uri.id, uri.revision, "dataset"):
                raise refusal
            options: dict[str, Any] = {"repo_type": "dataset", "revision": uri.revision, "local_dir": folder}
            if glob.has_magic(uri.path_in_repo):
                snapshot_download(uri.id, **options, **_hub_filters(uri.path_in_repo))
            else:
                hf_hub_download(uri.id, uri.path_in_repo, **options)
        except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
            error_type = Unreachable if network.is_outage(error) else InputError
            raise error_type(
                f"{self}: the file cannot be fetched from the hub ({first_line(error)}). Check the address, and set "
                "HF_TOKEN if the dataset is gated."
            ) from None
        shutil.rmtree(folder / ".cache", ignore_errors=True)  # metadata that the hub's client writes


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
            follow_redirects=True,
            max_redirects=30,
            timeout=httpx2.Timeout(STALL_SECONDS, connect=network.PATIENCE),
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


def _is_tls_failure(error: BaseException | None) -> bool:
    """Return whether an `ssl.SSLError` is among the causes of `error`."""
    return error is not None and (isinstance(error, ssl.SSLError) or _is_tls_failure(error.__context__))


def _remedy(status: int) -> str:
    """Return the advice for an HTTP error status."""
    if status in (401, 403):
        return "Put your login for that host in ~/.netrc, or get a new signed address if this one has expired"
    return "Try again later" if status == 429 or status >= 500 else "Check the address"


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
