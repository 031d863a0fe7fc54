"""Early detection that a model will not produce usable replies, with advice on which setting to change."""

from collections import Counter, defaultdict

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.prompting.replies import CUT, FILTERED, SPENT, TOO_LONG, UNFINISHED, Reply, Request

MIN_FAILURES = 4  # one unusual prompt fails in every repeat, so it takes several different prompts to stop a run
_REFUSAL_ADVICE = {
    TOO_LONG: "Lower `prompting.shots` or the model's `max_tokens`, or give the server a larger context window",
    FILTERED: "The content filter may object to the template or to an example. Change `prompting.template` or `shots`",
}


class ReplyMonitor:
    """Counts a model's incomplete replies, and stops the run if they show that further requests would be wasted."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._max_tokens = 0
        self._prompts: set[str] = set()
        self._prompts_by_fault = defaultdict[str | None, set[str]](set)
        self._replies_by_fault = Counter[str | None]()

    def record(self, request: Request, reply: Reply) -> None:
        """Count one reply, by whether and why it is incomplete. The server must have accepted the request."""
        self._max_tokens = request.max_tokens
        self._prompts.add(request.prompt)
        self._replies_by_fault[reply.fault] += 1
        self._prompts_by_fault[reply.fault].add(request.prompt)

    @property
    def _complete_replies(self) -> int:
        return sum(count for fault, count in self._replies_by_fault.items() if fault not in (SPENT, UNFINISHED, CUT))

    @property
    def max_concurrency(self) -> int:
        """Return how many requests may run at once. The number starts small, and grows with each complete reply."""
        return MIN_FAILURES + 2 * self._complete_replies

    def check_replies(self, more_to_ask: bool) -> None:
        """Raise an `InputError` with advice if too many replies have ended before the model gave an answer.

        That is the case if most replies, covering at least `MIN_FAILURES` prompts, ended during the model's reasoning.
        It is also the case if the replies to twice that many prompts were all truncated and there is `more_to_ask`,
        or if every reply ended during reasoning and there is no more to ask.
        """
        asked = len(self._prompts)
        out_of_tokens = self._prompts_by_fault[SPENT]
        unfinished = self._prompts_by_fault[UNFINISHED]
        unanswered = len(out_of_tokens | unfinished)
        counts = self._replies_by_fault
        unanswered_share = (counts[SPENT] + counts[UNFINISHED]) / max(1, counts.total())
        suggested = max(4096, min(4 * self._max_tokens, 100_000))
        raise_limit = f"Raise `max_tokens` in this model's entry, for example to {suggested}"
        lower_effort = "set its `reasoning_effort` to the lowest level that the server accepts"
        if (unanswered >= MIN_FAILURES and unanswered_share > 0.5) or (not more_to_ask and unanswered_share == 1):
            if len(unfinished) > len(out_of_tokens):
                raise InputError(
                    f"{self._model}: the replies to {unanswered} of {asked} prompts ended before the model finished "
                    "reasoning, perhaps at a stop sequence. Add `extra_body: {stop: []}` to this model's entry, "
                    f"or {lower_effort}."
                )
            raise InputError(
                f"{self._model}: the model spent all {self._max_tokens} of its `max_tokens` on reasoning, and gave no "
                f"answer, for {unanswered} of {asked} prompts. {raise_limit}, or {lower_effort}."
            )
        # If the chat template writes the opening <think> tag, truncated reasoning looks like any other truncated text.
        if more_to_ask and asked >= 2 * MIN_FAILURES and not self._complete_replies:
            raise InputError(
                f"{self._model}: the replies to all {asked} prompts so far were truncated at {self._max_tokens} "
                f"tokens. {raise_limit}. If it is a reasoning model, a lower `reasoning_effort` may also help."
            )

    def all_refused_error(self, reply: Reply) -> InputError:
        """Return the error to raise when the server refuses every request. It quotes the refusal in `reply`."""
        advice = _REFUSAL_ADVICE.get(reply.fault or "", "Correct this model's settings under `prompting.models`")
        return InputError(
            f"{self._model}: the server refuses every request: {reply.said}. {advice}. "
            "The replies received so far are stored."
        )
