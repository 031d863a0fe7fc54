"""Any OpenAI-compatible endpoint, through the official client."""

import os
import random
import re
import threading
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import openai

from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.prompting.replies import Reply, Request

ATTEMPTS = 6
FIRST_WAIT, LONGEST_WAIT, TIMEOUT = 0.5, 120, 300  # seconds
ADAPTATIONS = {
    "max_tokens": "max_tokens sent as max_completion_tokens",
    "temperature": "temperature left at the model's default",
    "stop": "stop left out",
}
_FILTERED = ("content_filter", "content_policy", "content management policy")
_TOO_LONG = ("context_length_exceeded", "maximum context length", "exceed_context_size")


class Endpoint:
    batch_size = 1

    def __init__(self, name: str, url: str, key_variable: str, concurrency: int) -> None:
        self.name, self.concurrency, self._url, self._key_variable = name, concurrency, url, key_variable
        self._key = os.environ.get(key_variable, "").strip()
        self._refused: set[str] = set()
        self._closed = threading.Event()
        on_this_machine = re.fullmatch(r"localhost|127[.\d]+|::1", urlsplit(url).hostname or "")  # so never by a proxy
        # The client's own retries would also repeat a request that has no quota. A redirect could take text elsewhere.
        self._client = openai.OpenAI(
            base_url=url,
            api_key=self._key or "none",
            max_retries=0,
            timeout=TIMEOUT,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not on_this_machine),
        )

    @property
    def identity(self) -> object:
        return [self._url, self.name]

    def close(self) -> None:
        self._closed.set()

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._ask(request) for request in requests]

    def _ask(self, request: Request) -> Reply:
        attempt = 0
        while True:
            refused, began, asked_wait = set(self._refused), time.perf_counter(), None
            settings: dict[str, Any] = {"temperature": request.temperature, "stop": list(request.stop)}
            settings = {name: value for name, value in settings.items() if name not in refused}
            settings["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = request.max_tokens
            adapted = [ADAPTATIONS[name] for name in sorted(refused)]
            try:
                messages: Any = [{"role": "user", "content": request.prompt}]
                response = self._client.chat.completions.create(model=self.name, messages=messages, **settings)
                return _reply(response, time.perf_counter() - began, adapted)
            except openai.APIStatusError as error:
                cause = f"{error.status_code} {self._said(error, request)}"
                if error.status_code in (400, 422):
                    if fault := self._fault_or_adapt(error, refused, cause):
                        return Reply("", fault, 0, 0, time.perf_counter() - began, adapted)
                    continue
                self._stop_if_final(error, cause)
                asked_wait = _retry_after(error)
            except (openai.APIConnectionError, ValueError, _Malformed) as error:
                connection = isinstance(error, openai.APIConnectionError)
                cause = "no connection, or no reply in time" if connection else "a reply that is no chat completion"
            attempt += 1
            wait = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1) if asked_wait is None else asked_wait
            if attempt == ATTEMPTS or wait > LONGEST_WAIT or self._closed.wait(wait):
                raise RunError(f"{self._where}: gave up after {attempt} attempts: {cause}. Finished replies are kept.")

    @property
    def _where(self) -> str:
        return f"{self.name} at {self._url}"

    def _said(self, error: openai.APIStatusError, request: Request) -> str:
        """The server's message, unless it repeats the prompt, and without the key."""
        body = error.body if isinstance(error.body, dict) else {}
        text = str(body.get("message") or body.get("detail") or error.response.reason_phrase)
        if any(request.prompt[at : at + 24] in text for at in range(0, max(1, len(request.prompt) - 24), 8)):
            text = "(its message repeats the prompt, and is withheld)"
        return (text.replace(self._key, "<key>") if self._key else text)[:300]

    def _fault_or_adapt(self, error: openai.APIStatusError, refused: set[str], cause: str) -> str | None:
        """The fault where this pair alone is refused; None where a setting was, and the request should go again."""
        text = str(error.body).lower()
        if any(sign in text for sign in _FILTERED):
            return "refused by a content filter"
        if any(sign in text for sign in _TOO_LONG):
            return "the prompt is longer than the model's window"
        named = [error.param] if error.param in ADAPTATIONS else [name for name in ADAPTATIONS if name in cause.lower()]
        if fresh := [name for name in named if name not in refused and name is not None]:
            self._refused.update(fresh)
            return None
        raise InputError(f"{self._where}: refuses the request: {cause}. Change that setting under `prompting.models`.")

    def _stop_if_final(self, error: openai.APIStatusError, cause: str) -> None:
        status = error.status_code
        if status in (401, 403):
            fix = "Check the key in" if self._key else "Put its key in"
            raise InputError(f"{self._where}: {cause}. {fix} the environment variable {self._key_variable}.")
        if status == 402 or "insufficient_quota" in str(error.body):
            raise RunError(
                f"{self._where}: insufficient_quota: {cause}. Finished replies are kept; add credit and run again."
            )
        if status < 500 and status not in (408, 409, 429):
            raise InputError(f"{self._where}: {cause}. Check the model's name, and that `endpoint` ends in /v1.")


class _Malformed(Exception):
    pass


def _retry_after(error: openai.APIStatusError) -> float | None:
    try:
        return max(0.0, float(error.response.headers["retry-after"]))
    except (KeyError, ValueError):
        return None


def _reply(response: Any, seconds: float, adapted: list[str]) -> Reply:
    if not isinstance(getattr(response, "choices", None), list):
        raise _Malformed
    choice, usage = (response.choices or [None])[0], getattr(response, "usage", None)
    message, finish = getattr(choice, "message", None), getattr(choice, "finish_reason", None)
    text, fault = getattr(message, "content", None), None
    if getattr(message, "refusal", None):
        fault = "the model refused"
    elif finish in ("length", "content_filter"):
        fault = "cut by length; raise max_tokens" if finish == "length" else "refused by a content filter"
    elif not isinstance(text, str):
        fault = "the reply has no content"
    tokens = getattr(usage, "prompt_tokens", None), getattr(usage, "completion_tokens", None)
    return Reply(text if isinstance(text, str) else "", fault, *tokens, seconds, adapted)
