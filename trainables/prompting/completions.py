"""Parsing of a server's response, which is either an error or a chat completion in one of several variants."""

import json
import re
from contextlib import suppress
from typing import Any

from nlichain.trainables.common.errors import printable
from nlichain.trainables.prompting.answers import without_thinking
from nlichain.trainables.prompting.replies import CUT, FILTERED, SPENT, TOO_LONG, UNFINISHED, Reply

# The patterns by which an error's text shows what is wrong with the prompt.
_FAULTS = {
    SPENT: r"could not finish the message because max_tokens",
    FILTERED: r"content[_ ](filter|policy|management policy|exists risk)|flagged|data_?inspection_?failed",
    TOO_LONG: r"context[_ ](length|size|window|limit)|(prompt|input) is too long|tokens \+ .?max_\w*tokens",
}
# The HTTP status to assume for an error that arrives in a 200 response without a code. The first match is used.
_STATUSES = {
    401: r"invalid_api_key|authentication_error|unauthorized",
    403: r"permission_(error|denied)",
    404: r"not_found",
    429: r"rate_limit|insufficient_quota",
    400: "|".join([r"invalid_request|invalid_prompt|bad_?request", *_FAULTS.values()]),
}
_BAD_KEY = r"api[_ ]key[_ ](not valid|invalid)|(incorrect|valid) api key"  # some servers report this as a 400
_MIN_QUOTE_LENGTH = 20  # a message that shares this many consecutive characters with the prompt is quoting it


class Malformed(Exception):
    """The server's response is neither a chat completion nor an error."""


class ServerError(Exception):
    """An error that the server reported, either with an HTTP error status or in the body of a 200 response.

    Attributes:
        status: The HTTP status that the error stands for. It is 500 if that is unknown.
        param: The request field that the server names as the cause, if any.
    """

    def __init__(self, error: Any, status: int | None = None, phrase: str = "") -> None:
        super().__init__()  # the raw error may quote the prompt, so it must not appear in a traceback
        self._raw = str(error).lower()
        self._message = _message_of(error) or phrase or "(no message)"
        self.param = _field(error, "param")
        implied_status = next((code for code, pattern in _STATUSES.items() if self.matches(pattern)), None)
        status = status or _stated_status(error) or implied_status
        self._status_prefix = f"{status} " if status else ""
        self.status = 401 if status == 400 and self.matches(_BAD_KEY) else status or 500

    def matches(self, pattern: str) -> bool:
        """Return whether a regular expression matches anywhere in the lower-cased error."""
        return re.search(pattern, self._raw) is not None

    @property
    def fault(self) -> str | None:
        """Return the value for `Reply.fault` that describes this error, or None if it is not of a known kind."""
        return next((fault for fault, pattern in _FAULTS.items() if self.matches(pattern)), None)

    def safe_message(self, prompt: str, key: str) -> str:
        """Return the status and the server's message, with `key` masked. Withhold a message that quotes `prompt`."""
        text = self._message.replace(key, "<key>") if key else self._message
        text = " ".join(text.split())[:1000]
        prompt = " ".join(prompt.split())
        plain = " ".join(re.sub(r"\\[nrt]", " ", text).split())
        substrings = [plain[start : start + _MIN_QUOTE_LENGTH] for start in range(len(plain) - _MIN_QUOTE_LENGTH + 1)]
        quoted = [match[2] for match in re.finditer(r"""(?<!\w)(['"`])(.+?)\1""", plain) if " " in match[2].strip()]
        if any(piece in prompt for piece in (*substrings, *quoted)) or prompt in plain:
            text = "(its message repeats the prompt, and is withheld)"
        return self._status_prefix + printable(text[:300].rstrip("."))


def _field(value: Any, *path: str) -> Any:
    """Return the value at a path of keys in nested dicts, or None if any key is missing."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _stated_status(error: Any) -> int | None:
    codes = (str(_field(error, name)) for name in ("code", "status", "status_code", "statusCode"))
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)), None)


def _message_of(error: Any) -> str:
    """Return the text of an error's message fields. Its other fields are left out, as they may hold the request."""
    if isinstance(error, str):
        with suppress(ValueError):
            if isinstance(inner := json.loads(error), dict | list):
                return _message_of(inner)
        return "" if error.lstrip().startswith("<") else error  # ignore a proxy's HTML error page
    if isinstance(error, list):
        return "; ".join(filter(None, map(_message_of, error)))
    if not isinstance(error, dict):
        return ""
    messages = (_message_of(error.get(name)) for name in ("message", "detail", "msg", "error"))
    message = next(filter(None, messages), "")
    place = ".".join(map(str, error["loc"])) if isinstance(error.get("loc"), list) else ""
    # OpenRouter's message is only "Provider returned error". The provider's message is in `metadata.raw`.
    return ": ".join(filter(None, (place, message, _message_of(_field(error, "metadata", "raw")))))


def _texts(content: Any) -> list[str]:
    """Return the text parts of a message's content. Other parts, such as Mistral's `thinking` chunks, are skipped."""
    chunks = content if isinstance(content, list) else [content]
    parts = [_field(chunk, "text") if _field(chunk, "type") in ("text", "output_text") else chunk for chunk in chunks]
    return [part for part in parts if isinstance(part, str)]


def _token_count(usage: Any, *path: str) -> int | None:
    count = _field(usage, *path)
    return int(count) if isinstance(count, int | float) and 0 <= count < 1e12 else None


def _first_choice(body: Any) -> Any:
    """Return a response's first choice, or None if its list is empty. Raise if the response holds an error."""
    body = body[0] if isinstance(body, list) and body else body
    choices = _field(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    if error := _field(body, "error") or _field(choice, "error"):
        raise ServerError(error, _stated_status(error) or _stated_status(body))
    if _field(choice, "finish_reason") == "error":
        raise ServerError("the reply ended in an error")
    if not isinstance(choices, list):
        if isinstance(body, dict) and _message_of(body):
            raise ServerError(body)
        raise Malformed
    return choice


def read_completion(body: Any, max_tokens: int) -> Reply:
    """Convert the JSON body of a chat completion to a `Reply`, with a `fault` if it is refused, empty or truncated.

    Raises:
        ServerError: The body holds an error.
        Malformed: The body is not a chat completion.
    """
    choice = _first_choice(body)
    usage = _field(body, "usage")
    message = _field(choice, "message")
    finish = _field(choice, "finish_reason")
    content = _field(message, "content")
    completion_tokens = _token_count(usage, "completion_tokens")
    kinds = [str(_field(chunk, "type")) for chunk in content] if isinstance(content, list) else []
    texts = _texts(content)
    text = "".join(texts)
    answer = without_thinking(text)
    has_thinking = (
        answer != text
        or any("thinking" in kind or "reasoning" in kind for kind in kinds)
        or _field(message, "reasoning_content")
        or _field(message, "reasoning")
        or _token_count(usage, "completion_tokens_details", "reasoning_tokens")
    )
    empty = not answer.strip()
    fault = None
    if _field(message, "refusal") or "refusal" in kinds:
        fault = "the model refused"
    elif finish == "content_filter":
        fault = FILTERED
    elif finish in ("length", "model_length") or (empty and (completion_tokens or 0) >= max_tokens):
        fault = SPENT if has_thinking or empty else CUT
    elif has_thinking and empty:
        fault = UNFINISHED
    elif not texts:
        fault = "the reply has no content"
    return Reply(text, fault, _token_count(usage, "prompt_tokens"), completion_tokens)
