"""Parsing of an endpoint's URL, and the rule for which API key may be sent to it."""

import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

OPENAI_KEY = "OPENAI_API_KEY"
# URLs are printed and logged, so the query string must not hold anything that could be an API key.
_QUERY = re.compile(r"api-version=(\d{4}-\d\d-\d\d(?:-preview)?|preview|latest|v?\d{1,2})")


@dataclass(frozen=True)
class Address:
    """The validated URL of an OpenAI-compatible endpoint."""

    base: str  # the URL without its query string and without /chat/completions
    api_version: str | None  # the `api-version` in the query string, which Azure uses

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a URL, or raise a `ValueError`. The error never quotes the URL, which may contain an API key."""
        try:
            url = urlsplit(text)
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in url.netloc
        except ValueError:
            valid = False
        if not valid or not text.isprintable() or re.search(r"[#\\]", text) or " " in url.netloc:
            raise ValueError(
                "the endpoint should be a URL such as http://127.0.0.1:8000/v1, with no key or password in it"
            )
        base, _, query = text.partition("?")
        version = _QUERY.fullmatch(query)
        if query and not version:
            raise ValueError(
                "the URL's query string may hold only an API version, such as ?api-version=2024-10-21. "
                "Put the API key in an environment variable, and give that variable's name as `api_key_env`"
            )
        # Azure's portal shows the URL with /chat/completions at its end.
        return cls(base.rstrip("/").removesuffix("/chat/completions"), version[1] if version else None)

    def __str__(self) -> str:
        return f"{self.base}?api-version={self.api_version}" if self.api_version else self.base

    @property
    def on_this_machine(self) -> bool:
        """Return whether the host is `localhost` or a loopback IP address."""
        host = urlsplit(self.base).hostname or ""
        with suppress(ValueError, OSError):
            return ip_address(socket.inet_aton(host) if re.fullmatch(r"[0-9.]+", host) else host).is_loopback
        return host == "localhost"

    @property
    def trusted(self) -> bool:
        """Return whether the host is OpenAI or this machine, the only hosts that get the OPENAI_* values by default."""
        url = urlsplit(self.base)
        return self.on_this_machine or (url.scheme, url.hostname, url.port or 443) == ("https", "api.openai.com", 443)

    def key_variable(self, named: str | None) -> str | None:
        """Return the name of the environment variable whose API key is sent to this endpoint, or None to send no key.

        That is `named` if the user gave it, and otherwise OPENAI_API_KEY for OpenAI and for this machine only.
        """
        return named or (OPENAI_KEY if self.trusted else None)
