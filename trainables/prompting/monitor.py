"""The signs that a split will not be answered, seen in its first replies, and what to change."""

from collections import Counter

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.prompting.replies import CUT, FILTERED, SPENT, TOO_LONG, UNFINISHED, Reply, Request

FEW = 4
_ADVICE = {
    TOO_LONG: "Lower `prompting.shots` or the model's `max_tokens`, or give the server a larger context",
    FILTERED: "Its filter may object to the template or to an example: change `prompting.template` or `shots`",
}


class Watch:
    """It takes several prompts to stop a run, since one odd prompt is odd in every repeat."""

    def __init__(self, model: str) -> None:
        self._model, self._max_tokens = model, 0
        self._seen: set[str] = set()
        self._failed: dict[str, set[str]] = {SPENT: set(), UNFINISHED: set(), CUT: set()}
        self._replies = Counter[str | None]()  # by fault

    def note(self, request: Request, reply: Reply) -> None:
        self._max_tokens = request.max_tokens
        self._seen.add(request.prompt)
        self._replies[reply.fault] += 1
        if reply.fault in self._failed:
            self._failed[reply.fault].add(request.prompt)

    @property
    def _whole(self) -> int:
        return self._replies.total() - sum(self._replies[fault] for fault in self._failed)

    @property
    def width(self) -> int:
        """The requests that may be under way: few, until whole replies come."""
        return FEW + 2 * self._whole

    def stop_if_hopeless(self, more_to_ask: bool) -> None:
        seen, unanswered = len(self._seen), len(self._failed[SPENT] | self._failed[UNFINISHED])
        raise_it = f"Raise `max_tokens` in this model's entry, to {max(4096, min(4 * self._max_tokens, 100_000))} say"
        share = (self._replies[SPENT] + self._replies[UNFINISHED]) / max(1, self._replies.total())
        if (unanswered >= FEW and share > 0.5) or (not more_to_ask and share == 1):
            if len(self._failed[UNFINISHED]) > len(self._failed[SPENT]):
                raise InputError(
                    f"{self._model}: its reply to {unanswered} of {seen} prompts ended within its reasoning, perhaps "
                    "at a stop sequence. Add `extra_body: {stop: []}` to this model's entry, or set its "
                    "`reasoning_effort` to the lowest that the server takes."
                )
            raise InputError(
                f"{self._model}: spent all {self._max_tokens} of `max_tokens` on reasoning, for {unanswered} of {seen} "
                f"prompts. {raise_it}, or set its `reasoning_effort` to the lowest that the server takes."
            )
        # Where the chat template opens <think> itself, reasoning that is cut looks like any other text.
        if more_to_ask and seen >= 2 * FEW and not self._whole:
            raise InputError(
                f"{self._model}: its reply to each of {seen} prompts was cut at {self._max_tokens} tokens. {raise_it}. "
                "If it is a reasoning model, a lower `reasoning_effort` may do too."
            )

    def refuses_all(self, reply: Reply) -> InputError:
        advice = _ADVICE.get(reply.fault or "", "Change that setting under `prompting.models`")
        return InputError(
            f"{self._model}: the server refuses every request: {reply.said}. {advice}. Finished replies are kept."
        )
