"""Estimates of whether a prompt fits in a server's context window, made without the model's tokenizer.

They are needed because Ollama silently truncates a prompt that does not fit.
"""

import math
import re
from dataclasses import replace

from nlichain.trainables.prompting.replies import Reply, Request

CHAT_TOKENS = 32  # an allowance for the text that a chat template adds around the prompt
_ESTIMATED_TOKEN = re.compile(r"[A-Z]{2}|[A-Za-z][a-z]{0,3}|[!-~\n\t]| (?=[0-9 ])")


def estimated_tokens(prompt: str) -> int:
    """Return a deliberately high estimate of a prompt's length in tokens.

    It counts one token for up to four letters, two capitals, a digit, a punctuation mark, or three non-ASCII bytes.
    """
    other_bytes = len(prompt.encode(errors="replace")) - len(prompt.encode("ascii", "ignore"))
    return CHAT_TOKENS + len(_ESTIMATED_TOKEN.findall(prompt)) + math.ceil(other_bytes / 3)


def fits(prompt: str, max_tokens: int, window: int | None) -> bool:
    """Return whether a prompt and a reply of `max_tokens` are estimated to fit in `window`. None means no limit."""
    return window is None or estimated_tokens(prompt) + max_tokens <= window


def within(window: int | None, reply: Reply | None) -> Reply:
    """Return the reply, marked with a `fault` if the server's token counts show that it filled the context window.

    If `reply` is None, because the prompt was too long to send, return an empty reply with that same fault.
    """
    fault = f"the prompt and its reply may not fit the model's window of {window} tokens"
    if reply is None:
        return Reply("", fault, 0, 0)
    full = window is not None and (reply.prompt_tokens or 0) + (reply.completion_tokens or 0) >= window
    return replace(reply, fault=fault) if full else reply


def seems_truncated(request: Request, reply: Reply) -> bool:
    """Return whether the server counted so few tokens in a long prompt that it probably truncated the prompt.

    Ollama truncates a prompt that is too long to half of its context window, and counts only the tokens that it kept.
    """
    counted = reply.prompt_tokens or 0
    return counted > 0 and len(request.prompt) > 2048 and estimated_tokens(request.prompt) > 2 * counted
