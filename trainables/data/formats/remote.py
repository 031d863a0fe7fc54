"""Data at an https:// or hf://datasets/ address, downloaded once."""

import codecs
import glob
import hashlib
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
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
_ON_HUB = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(@[^/]+)?/.*[^/]")


def is_address(text: str) -> bool:
    """Also one that has lost a slash by being made a `Path`, so that it is refused as an address."""
    return re.match(r"(?i)\s*(https?|hf|s3|gs|ftp):/", text) is not None


@dataclass(frozen=True)
class Remote:
    address: str
    downloads: Downloads = field(compare=False)
    sha256: str | None = None

    def __post_init__(self) -> None:
        """Raises ValueError."""
        if self.address.lower().startswith("http"):
            if "@" in (parts := urlsplit(self.address)).netloc:
                raise ValueError("an address is stored with the study, so its password belongs in ~/.netrc")
            with suppress(ValueError):  # its words would quote what stands for the port, which may be a password
                if parts.hostname and parts.port != 0:
                    return
        elif _ON_HUB.fullmatch(self.address):
            return
        raise ValueError("an address should be https://HOST/FILE or hf://datasets/OWNER/NAME@REVISION/FILE")

    def __str__(self) -> str:
        """Without its query, which may be a signature."""
        return self.address if self.repository else re.split("[?#]", self.address)[0]

    @property
    def to_type(self) -> str:
        """For a command that is shown, and may be logged."""
        return f"{self}?THE-SAME-QUERY" if "?" in self.address and not self.repository else self.address

    @property
    def repository(self) -> str | None:
        return found[1] if (found := _ON_HUB.fullmatch(self.address)) else None

    @property
    def name(self) -> str:
        """Its suffix says the format."""
        last = re.split(r"[/\\\0]", unquote(str(self)))[-1]
        return last[-100:] if last.strip(".") else "pairs"

    @property
    def _item(self) -> str:
        return f"data/{digest(self.address)}"

    @property
    def folder(self) -> Path:
        return self.downloads.folder / self._item

    def at_hand(self) -> list[Path] | None:
        item = self.downloads.find(self._item)
        return item.files if item and (not self.sha256 or [self.sha256] == list(map(_checksum, item.files))) else None

    def files(self) -> list[Path]:
        """One, or those that a pattern on the hub matches."""
        if files := self.at_hand():
            return files
        if self.downloads.offline:
            raise Unreachable(f"{self}: is not downloaded. `nlichain run` or `nlichain fetch` gets it.")
        return self.downloads.add(self._item, self._download).files

    def _download(self, folder: Path) -> None:
        self._from_hub(folder) if self.repository else self._from_web(folder / self.name)
        self._verify([path for path in folder.rglob("*") if path.is_file()])

    def _verify(self, files: list[Path]) -> None:
        if not files:
            raise InputError(f"{self}: no such file on the hub, and none that matches it as a pattern. Check the path.")
        with files[0].open("rb") as stream:
            start = stream.read(1024).removeprefix(codecs.BOM_UTF8).strip()
        if not start and len(files) == 1:
            raise InputError(f"{self}: the server sent an empty file. Check the address.")
        if re.match(rb"(?i)<(!|\?xml|html|head|body|script)", start):
            raise InputError(f"{self}: is a web page, such as a login or a preview. Give the address of the raw file.")
        if self.sha256 and len(files) > 1:
            raise InputError(f"{self}: matches {len(files)} files, and a `sha256` is of one. List them, or remove it.")
        if self.sha256 and (found := _checksum(files[0])) != self.sha256:
            raise InputError(
                f"{self}: its SHA-256 is {found}, and the study says {self.sha256}. Nothing was kept. Check the "
                "address, or if you trust the file as it is now, correct `sha256`."
            )

    def _from_web(self, path: Path) -> None:
        import requests

        try:
            with requests.get(self.address, stream=True, timeout=(network.PATIENCE, STALL_SECONDS)) as reply:
                if not reply.ok:
                    remedy = _remedy(reply.status_code)
                    raise InputError(f"{self}: the server says {reply.status_code} {reply.reason}. {remedy}.")
                self._within_limit(int(reply.headers.get("Content-Length", 0)))
                with path.open("wb") as stream:
                    for block in reply.iter_content(2**20):
                        self._within_limit(stream.tell() + len(block))
                        stream.write(block)
        except requests.exceptions.SSLError:
            raise InputError(
                f"{self}: the server's certificate is not trusted. Name your site's own in REQUESTS_CA_BUNDLE."
            ) from None
        except (requests.ConnectionError, requests.Timeout):  # the library's words would hold the query
            raise Unreachable(f"{self}: its host does not answer. Check the address and the connection.") from None
        except (requests.RequestException, ValueError) as error:
            raise InputError(
                f"{self}: the download broke off ({type(error).__name__}). Nothing was kept. Try again."
            ) from None

    def _within_limit(self, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise InputError(f"{self}: is larger than the limit of 8 GB a file. Use a part of it.")

    def _from_hub(self, folder: Path) -> None:
        from huggingface_hub import hf_hub_download, parse_hf_uri, snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()
        try:
            place = parse_hf_uri(self.address)
            if refusal := network.ask_hub(place.id, place.revision, "dataset"):
                raise refusal
            path = place.path_in_repo
            if glob.has_magic(path):
                snapshot_download(
                    place.id, repo_type="dataset", revision=place.revision, local_dir=folder, **_as_on_disk(path)
                )
            else:
                hf_hub_download(place.id, path, repo_type="dataset", revision=place.revision, local_dir=folder)
        except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
            raise (Unreachable if network.is_outage(error) else InputError)(
                f"{self}: cannot be fetched from the hub ({first_line(error)}). Check the address; a gated set also "
                "needs HF_TOKEN."
            ) from None
        shutil.rmtree(folder / ".cache", ignore_errors=True)  # the client's own notes


def _remedy(status: int) -> str:
    if status in (401, 403):
        return "Put your login for that host in ~/.netrc, or renew a signed address"
    return "Try again later" if status == 429 or status >= 500 else "Check the address"


def _as_on_disk(pattern: str) -> dict[str, Any]:
    """The hub's client lets `*` cross folders, and `**/` needs one."""
    if "**" in pattern:
        return {"allow_patterns": [pattern, pattern.replace("**/", "")]}
    return {"allow_patterns": pattern, "ignore_patterns": "*/" * (pattern.count("/") + 1) + "*"}


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
