"""The records of a request and a reply, and the protocol that a model's back end implements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

CHARACTERS_PER_TOKEN = 4  # a rough figure, for estimates of cost
# The values of `Reply.fault`. Stored replies contain these exact strings, so they must not change.
CUT = "cut by length; raise max_tokens"
SPENT = "reasoning used up max_tokens; raise it"
UNFINISHED = "the reply ends within its reasoning"
FILTERED = "refused by a content filter"
TOO_LONG = "the prompt is longer than the model's window"
REFUSED = "the server refused the prompt"


@dataclass(frozen=True)
class Request:
    """One prompt and its generation settings. Every field is hashed into the key of the stored reply."""

    prompt: str
    max_tokens: int
    temperature: float
    stop: tuple[str, ...]  # the stop sequences
    repeat: int  # numbers the repetitions of the same prompt, from 0


@dataclass(frozen=True)
class Reply:
    """A model's reply to one request. The field names are the keys of the stored JSON.

    Attributes:
        text: The generated text.
        fault: The reason why no label can be read from the reply, or None.
        prompt_tokens: The prompt's length in tokens, or None if the server did not report it.
        completion_tokens: The reply's length in tokens, or None if the server did not report it.
        seconds: How long the reply took.
        adapted: A description of each setting that was changed because the server refused it.
        said: The server's error message, if it refused the request. This must never go into the report.
    """

    text: str = ""
    fault: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    seconds: float = 0.0
    adapted: Sequence[str] = ()
    said: str | None = None

    @property
    def refused(self) -> bool:
        """Return whether the request was rejected before the model saw the prompt."""
        return self.fault is not None and self.prompt_tokens == 0


@dataclass(frozen=True)
class Price:
    """The price of one million prompt tokens, and of one million completion tokens."""

    prompt: float
    completion: float

    def of(self, prompt_tokens: float, completion_tokens: float) -> float:
        """Return the cost of a request with this many prompt tokens and completion tokens."""
        return (prompt_tokens * self.prompt + completion_tokens * self.completion) / 1e6


class Generator(Protocol):
    """A back end that generates replies: either a model on this machine or a server."""

    name: str
    batch_size: int  # the most requests in one call of `generate`
    concurrency: int  # the most calls of `generate` at the same time
    identity: object  # everything about the model that affects a reply, as a JSON value; it is hashed into reply keys

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """Return one reply for each request, in order."""

    def close(self) -> None:
        """Stop retrying requests that are in progress, and free the model's memory."""
