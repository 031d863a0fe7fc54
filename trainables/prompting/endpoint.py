"""The back end for any OpenAI-compatible server. It uses OpenAI's official client."""

import os
import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import openai

from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.prompting.address import OPENAI_KEY, Address
from nlichain.trainables.prompting.completions import Malformed, ServerError, read_completion
from nlichain.trainables.prompting.replies import FILTERED, REFUSED, SPENT, Reply, Request

ATTEMPTS = 6
FIRST_WAIT = 0.5  # seconds before the first retry
LONGEST_WAIT = 120  # seconds; if the server asks for a longer wait, the run stops
TIMEOUT = 300  # seconds for one request
# The settings that a server may refuse, and the text that a stored reply then records.
ADAPTATIONS = {
    "max_tokens": "max_tokens sent as max_completion_tokens",
    "temperature": "temperature left at the model's default",
    "stop": "stop left out",
}


class Endpoint:
    """Sends prompts to a chat-completions server, retries temporary errors, and adapts settings that it refuses.

    Args:
        name: The model's name on the server.
        url: The endpoint's URL.
        key_variable: The environment variable that holds the API key, if the user named one.
        concurrency: The most requests to send at the same time.
        fields: Extra fields for the body of every request.
    """

    batch_size = 1

    def __init__(
        self, name: str, url: str, key_variable: str | None, concurrency: int, fields: Mapping[str, Any]
    ) -> None:
        self.name = name
        self.concurrency = concurrency
        self._url = url
        self._fields = dict(fields)
        self.identity: object = [url, name, self._fields] if fields else [url, name]
        self._where = f"{name} at {url}"
        address = Address.parse(url)
        self._key_variable = address.key_variable(key_variable)
        self._key = os.environ.get(self._key_variable or "", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(
                f"{self._where}: the environment variable {self._key_variable} holds a character that is not printable "
                "ASCII, so it cannot be an API key. Set the variable again."
            )
        self._refused_settings: set[str] = set()
        self._closed = threading.Event()
        # Azure's versioned routes expect a key in the `api-key` header. Only an Entra token (a JWT) works as a bearer.
        azure = address.api_version and self._key and not self._key.startswith("eyJ")
        self._key_headers = {"api-key": self._key} if azure else {}
        # The client's retries are off, because they would also repeat a request that failed for lack of quota.
        # Redirects are off, because they could send the user's text to another host.
        self._client = openai.OpenAI(
            base_url=address.base,
            api_key=self._key or "none",
            max_retries=0,
            timeout=TIMEOUT,
            default_headers=self._key_headers,
            default_query={"api-version": address.api_version} if address.api_version else None,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=not address.on_this_machine,  # requests to this machine never use a proxy
                event_hooks={"request": [] if address.trusted else [self._replace_headers]},
            ),
        )

    def _replace_headers(self, request: Any) -> None:
        """Replace a request's headers with a minimal set, to drop those that come from OPENAI_* variables."""
        request.headers.clear()
        request.headers.update(
            {
                "Host": request.url.netloc.decode(),
                "User-Agent": self._client.user_agent,
                "X-Stainless-Raw-Response": "true",  # the client reads this header when it handles the response
                "Accept": "application/json",
                "Content-Type": "application/json",
                "Content-Length": str(len(request.read())),
                "Authorization": f"Bearer {self._key or 'none'}",
                **self._key_headers,
            }
        )

    def close(self) -> None:
        """Make requests that are waiting to be retried fail at once."""
        self._closed.set()

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """Send the requests one after another, and return their replies."""
        return [self._ask(request) for request in requests]

    def _ask(self, request: Request) -> Reply:
        """Send one request, and retry temporary errors with exponential backoff, up to `ATTEMPTS` times in all."""
        attempt = 0
        refused: set[str] = set()  # the settings that the server does not accept
        while True:
            refused |= self._refused_settings
            start = time.perf_counter()
            retry_after = None
            try:
                response = self._post(request, refused)
                retry_after = _retry_after(response)
                reply = self._read(response, request, refused)
            except ServerError as error:
                cause = error.safe_message(request.prompt, self._key)
                self._raise_if_permanent(error, cause)
            except openai.APIConnectionError:
                cause = "the connection failed or timed out"
            except (ValueError, RecursionError, Malformed):
                cause = "the response is not a chat completion"
            else:
                if reply is None:
                    continue
                if reply.refused:  # the prompt was the cause, so forget the settings that the server blamed for it
                    refused &= self._refused_settings
                self._refused_settings = self._refused_settings | refused  # a new set, as other threads read it
                adapted = [ADAPTATIONS[name] for name in sorted(refused)]
                return replace(reply, seconds=time.perf_counter() - start, adapted=adapted)
            attempt += 1
            wait = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1) if retry_after is None else retry_after
            if attempt == ATTEMPTS or wait > LONGEST_WAIT or self._closed.wait(wait):
                raise RunError(
                    f"{self._where}: nlichain gave up after {attempt} attempts: {cause}. The replies received so far "
                    "are stored. Check the server, and run the same command again to continue."
                )

    def _post(self, request: Request, refused: set[str]) -> Any:
        """Send a request without the `refused` settings, and return the HTTP response even if it is an error."""
        settings: dict[str, Any] = {"temperature": request.temperature, "stop": list(request.stop), **self._fields}
        settings = {name: value for name, value in settings.items() if name not in refused}
        settings["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = request.max_tokens
        if not settings.get("stop"):
            settings.pop("stop", None)
        messages: Any = [{"role": "user", "content": request.prompt}]
        try:
            create = self._client.chat.completions.with_raw_response.create
            return create(model=self.name, messages=messages, extra_body=settings).http_response
        except openai.APIStatusError as error:
            return error.response

    def _read(self, response: Any, request: Request, refused: set[str]) -> Reply | None:
        """Convert an HTTP response to a `Reply`, or return None if the request should be sent again.

        None means that the server refused a setting. This adds that setting to `refused`.
        """
        try:
            if not response.is_success:
                raise ServerError(_error_in(response), response.status_code, response.reason_phrase)
            return read_completion(response.json(), request.max_tokens)
        except ServerError as error:
            # These statuses reject this one request. OpenRouter's moderation uses 403 for that.
            if error.status not in (400, 413, 422) and (error.status, error.fault) != (403, FILTERED):
                raise
            if error.fault == SPENT:
                return Reply("", SPENT)
            # The raw message is not searched, because it may quote a pair that contains a word such as "temperature".
            message = error.safe_message(request.prompt, self._key)
            named = {name for name in ADAPTATIONS if name == error.param}
            if not named:
                named = {name for name in ADAPTATIONS if re.search(rf"(?<![a-z]){name}(?![a-z])", message.lower())}
            if not error.fault and named - refused:
                refused |= named
                return None
            return Reply("", error.fault or REFUSED, 0, 0, said=message)

    def _raise_if_permanent(self, error: ServerError, cause: str) -> None:
        """Raise an error for the user if a retry cannot help, as with a wrong key, no credit or an unknown model."""
        if error.status in (401, 403) and self._key_variable is None:
            raise InputError(
                f"{self._where}: the server denied access: {cause}. No API key was sent, because {OPENAI_KEY} is sent "
                "only to OpenAI and to this machine. Add `api_key_env` to this model's entry, with the name of the "
                "environment variable that holds the server's key."
            )
        if error.status in (401, 403):
            fix = "Check the API key in" if self._key else "Put the API key in"
            raise InputError(
                f"{self._where}: the server denied access: {cause}. "
                f"{fix} the environment variable {self._key_variable}."
            )
        if error.status == 402 or error.matches("insufficient_quota"):
            raise RunError(
                f"{self._where}: the account has no credit left (insufficient_quota): {cause}. The replies received so "
                "far are stored. Add credit, and run the same command again."
            )
        if error.status < 500 and error.status not in (408, 409, 429):
            azure = "/openai/deployments/" in self._url or "?" in self._url
            form = "/openai/deployments/NAME?api-version=VERSION, or in /openai/v1" if azure else "/v1"
            raise InputError(
                f"{self._where}: the server rejected the request: {cause}. "
                f"Check the model's name, and that `endpoint` ends in {form}."
            )


def _error_in(response: Any) -> Any:
    """Return the `error` object in a response's JSON body, or else the whole body."""
    try:
        body = response.json()
    except ValueError:
        return response.text
    return body["error"] if isinstance(body, dict) and isinstance(body.get("error"), dict) else body


def _retry_after(response: Any) -> float | None:
    """Return the seconds to wait according to the Retry-After header, or None if it is absent or not a number."""
    try:
        return max(0.0, float(response.headers["retry-after"]))
    except (KeyError, ValueError):
        return None
