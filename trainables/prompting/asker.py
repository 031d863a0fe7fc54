"""Sending requests to a model and storing its replies, so that no request is paid for twice or exceeds `max_cost`."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, fields
from typing import Any

from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import FORMAT, Store
from nlichain.trainables.prompting.monitor import MIN_FAILURES, ReplyMonitor
from nlichain.trainables.prompting.replies import CHARACTERS_PER_TOKEN, Generator, Price, Reply, Request

IndexedReplies = list[tuple[int, Reply]]  # each reply with the index of its request


@dataclass
class Asker:
    """Gets replies from the store or, if they are not stored yet, from a model, and adds up their cost.

    Attributes:
        store: The store that holds the replies.
        max_cost: The limit on the total cost, or None for no limit.
        tick: A function that is called with the number of replies received and the number of requests.
        spent: The cost of every reply used so far, including those that were read from the store.
    """

    store: Store
    max_cost: float | None
    tick: Callable[[int, int], None]
    spent: float = 0.0

    def ask(self, generator: Generator, price: Price | None, requests: Sequence[Request], watched: bool) -> list[Reply]:
        """Return a reply for each request, in order. Each new reply is stored as soon as it arrives.

        Args:
            generator: The model's back end.
            price: The model's price, or None if it is unknown. Without a price, `max_cost` does not apply.
            requests: The requests to answer.
            watched: Whether to stop early if the first replies show that the rest would be unusable.

        Raises:
            InputError: `watched` is set, and the replies are unusable or the server refuses every request.
            RunError: The next request could exceed `max_cost`, or the server cannot be reached.
        """
        monitor = ReplyMonitor(generator.name) if watched else None
        return _Dispatcher(self, generator, price, requests, monitor).run()


class _Dispatcher:
    """Sends the requests of one call of `Asker.ask`, several at a time.

    A server's refusal may be about one prompt or about every request, and its wording does not reliably say which.
    So a refusal is unconfirmed, and is not stored, until the server has answered a request that was sent after it.
    """

    def __init__(
        self,
        asker: Asker,
        generator: Generator,
        price: Price | None,
        requests: Sequence[Request],
        monitor: ReplyMonitor | None,
    ) -> None:
        self._asker = asker
        self._generator = generator
        self._price = price
        self._requests = requests
        self._monitor = monitor
        self._names = _reply_names(generator, requests)
        self._replies: dict[int, Reply] = {}
        self._unconfirmed: set[int] = set()
        # For each running batch, the refusals that were unconfirmed when it was sent.
        self._running: dict[Future[IndexedReplies], set[int]] = {}
        self._highest_cost: float | None = None
        for index, name in enumerate(self._names):
            if (stored := asker.store.read_json(name)) is not None:
                self._record(index, _stored_reply(stored, f"{asker.store.url}/{name}"))
        # Sorting by length keeps the padding in a local model's batches small. The last batch is sent first.
        missing = sorted(set(range(len(requests))) - self._replies.keys(), key=self._prompt_length)
        if monitor:  # it needs the first replies to be for different prompts
            missing.sort(key=lambda index: -requests[index].repeat)
        size = generator.batch_size
        self._batches = [missing[start : start + size] for start in range(0, len(missing), size)]

    def run(self) -> list[Reply]:
        """Send every request that has no stored reply, and return all replies in the order of the requests."""
        with ThreadPoolExecutor(self._generator.concurrency) as pool:
            try:
                while self._batches or self._running or self._unconfirmed:
                    self._step(pool)
                if self._monitor:
                    self._monitor.check_replies(more_to_ask=False)
            except BaseException:
                self._generator.close()
                raise
        return [self._replies[index] for index in range(len(self._requests))]

    def _step(self, pool: ThreadPoolExecutor) -> None:
        """Send as many batches as the limits allow, and wait for at least one of them to finish."""
        concurrency = self._generator.concurrency
        if self._monitor and self._batches:
            self._monitor.check_replies(more_to_ask=True)
            concurrency = min(concurrency, self._monitor.max_concurrency)
        while (
            self._batches
            and len(self._unconfirmed) < MIN_FAILURES
            and len(self._running) < concurrency
            and self._can_afford_batch()
        ):
            self._running[pool.submit(self._send, self._batches.pop())] = set(self._unconfirmed)
        if self._running:
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                self._receive(future.result(), self._running.pop(future))
            self._asker.tick(len(self._replies), len(self._requests))
        elif self._monitor and self._unconfirmed and self._can_afford_batch():
            self._probe_server(self._monitor)
        else:
            raise RunError(
                f"Prompting stopped because the next request could exceed `prompting.max_cost` "
                f"({self._asker.max_cost:g}). So far {self._asker.spent:.4g} has been spent, and those replies are "
                "stored. Raise the limit and run the same command again to continue."
            )

    def _probe_server(self, monitor: ReplyMonitor) -> None:
        """Confirm the unconfirmed refusals if the server answers another request, and otherwise raise an `InputError`.

        This repeats a prompt that the server has already answered. If there is none, it tries the shortest remaining
        prompt and up to two others.
        """
        answered = [index for index, reply in self._replies.items() if not reply.refused]
        if answered:
            request = self._requests[min(answered, key=self._prompt_length)]
            (reply,) = self._generator.generate([request])
            self._asker.spent += _cost(self._price, request, reply)
            if reply.said:
                raise monitor.all_refused_error(reply)
            self._confirm(self._unconfirmed)
        for position in (0, 0.25, 0.5):
            if self._unconfirmed and self._batches:
                batch = self._batches.pop(int(position * len(self._batches)))
                self._receive(self._send(batch), set(self._unconfirmed))
        if self._unconfirmed:
            raise monitor.all_refused_error(self._replies[min(self._unconfirmed, key=self._prompt_length)])

    def _send(self, batch: list[int]) -> IndexedReplies:
        """Get the replies to a batch of requests, and store those that are not refusals by the server."""
        replies = list(zip(batch, self._generator.generate([self._requests[index] for index in batch]), strict=True))
        for index, reply in replies:
            if not reply.said:
                self._store(index, reply)
        return replies

    def _receive(self, replies: IndexedReplies, earlier_refusals: set[int]) -> None:
        """Record a batch's replies. If one is not a refusal, also store the refusals in `earlier_refusals` as final."""
        for index, reply in replies:
            self._record(index, reply)
            if not reply.said:
                self._confirm(earlier_refusals)
            elif self._monitor:
                self._unconfirmed.add(index)

    def _confirm(self, refusals: set[int]) -> None:
        for index in refusals & self._unconfirmed:
            self._store(index, self._replies[index])
            self._unconfirmed.remove(index)

    def _store(self, index: int, reply: Reply) -> None:
        self._asker.store.write_json(self._names[index], {"format": FORMAT, **asdict(reply)})

    def _record(self, index: int, reply: Reply) -> None:
        self._replies[index] = reply
        if reply.refused:  # a refusal is free, so it does not show what a reply costs
            return
        cost = _cost(self._price, self._requests[index], reply)
        self._asker.spent += cost
        self._highest_cost = max(self._highest_cost or 0, cost)
        if self._monitor:
            self._monitor.record(self._requests[index], reply)

    def _can_afford_batch(self) -> bool:
        """Return whether one more batch fits in `max_cost`, if each pending reply costs the most seen so far."""
        limit = self._asker.max_cost
        if limit is None or self._price is None:
            return True
        if self._highest_cost is None:  # send the first batch alone, to learn what a reply costs
            return not self._running and self._asker.spent < limit
        pending = (len(self._running) + 1) * self._generator.batch_size
        return self._asker.spent + pending * self._highest_cost <= limit * (1 + 1e-9)

    def _prompt_length(self, index: int) -> tuple[int, int]:
        return len(self._requests[index].prompt), index


def _reply_names(generator: Generator, requests: Sequence[Request]) -> list[str]:
    """Return the name under which each request's reply is stored. Duplicate requests get separate replies."""
    names = []
    occurrences = Counter[Request]()
    for request in requests:
        key = digest([generator.identity, asdict(request), occurrences[request]])
        names.append(f"replies/{key[:2]}/{key}.json")
        occurrences[request] += 1
    return names


def _stored_reply(stored: Any, url: str) -> Reply:
    """Convert a stored record to a `Reply`. The key `said` is optional, because only a refusal has that message."""
    try:
        required = {field.name: stored[field.name] for field in fields(Reply) if field.name != "said"}
        return Reply(**required, said=stored.get("said"))
    except (KeyError, TypeError):
        raise InputError(f"{url}: this stored reply is damaged. Delete the file to send its request again.") from None


def _cost(price: Price | None, request: Request, reply: Reply) -> float:
    """Return a reply's cost for `max_cost`. If the server reported no token counts, the cost is an estimate."""
    if price is None:
        return 0.0
    if reply.prompt_tokens is None or reply.completion_tokens is None:
        return price.of(len(request.prompt) / CHARACTERS_PER_TOKEN, request.max_tokens)
    return price.of(reply.prompt_tokens, reply.completion_tokens)
