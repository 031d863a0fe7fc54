"""Requests, replies and the store of replies: nothing is asked twice, and nothing past `max_cost`."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, fields
from typing import Any, Protocol

from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import FORMAT, Store

CHARACTERS_PER_TOKEN = 4  # for estimates


@dataclass(frozen=True)
class Request:
    prompt: str
    max_tokens: int
    temperature: float
    stop: tuple[str, ...]
    repeat: int


@dataclass(frozen=True)
class Reply:
    text: str = ""
    fault: str | None = None  # why it cannot be read
    prompt_tokens: int | None = None  # None where the server does not say
    completion_tokens: int | None = None
    seconds: float = 0.0
    adapted: Sequence[str] = ()  # settings that the server refused, and what was done about each


@dataclass(frozen=True)
class Price:
    """For a million tokens."""

    prompt: float
    completion: float

    def of(self, prompt_tokens: float, completion_tokens: float) -> float:
        return (prompt_tokens * self.prompt + completion_tokens * self.completion) / 1e6


class Generator(Protocol):
    name: str
    batch_size: int
    concurrency: int

    @property
    def identity(self) -> object:
        """Everything about the model that shapes a reply."""

    def generate(self, requests: Sequence[Request]) -> list[Reply]: ...

    def close(self) -> None:
        """Give up what is under way, and free the model."""


class Asker:
    def __init__(self, store: Store, max_cost: float | None, tick: Callable[[int, int], None]) -> None:
        self._store, self._max_cost, self._tick = store, max_cost, tick
        self.spent = 0.0  # on every reply used so far, stored ones too

    def ask(self, generator: Generator, price: Price | None, requests: Sequence[Request]) -> list[Reply]:
        """A reply for each request, in order. Each is stored as it arrives."""
        names, seen = [], Counter[Request]()
        for request in requests:  # a pair that stands twice in a file is asked twice
            key = digest([generator.identity, asdict(request), seen[request]])
            names.append(f"replies/{key[:2]}/{key}.json")
            seen[request] += 1
        replies: dict[int, Reply] = {}
        dearest: float | None = None

        def note(at: int, reply: Reply) -> None:
            nonlocal dearest
            replies[at], cost = reply, _cost(price, requests[at], reply)
            self.spent, dearest = self.spent + cost, max(dearest or 0, cost)

        def fetch(batch: list[int]) -> list[tuple[int, Reply]]:
            found = list(zip(batch, generator.generate([requests[at] for at in batch]), strict=True))
            for at, reply in found:
                self._store.write_json(names[at], {"format": FORMAT, **asdict(reply)})
            return found

        def affordable(requests_more: int) -> bool:
            if self._max_cost is None or price is None:
                return True
            if dearest is None:  # one batch alone, to learn what a reply costs
                return not running and self.spent < self._max_cost
            return self.spent + requests_more * dearest <= self._max_cost * (1 + 1e-9)

        for at, stored in enumerate(map(self._store.read_json, names)):
            if stored is not None:
                note(at, self._reply(stored, names[at]))
        # By length, so that a local model's batches hold little padding.
        missing = sorted(set(range(len(requests))) - replies.keys(), key=lambda at: (len(requests[at].prompt), at))
        size = generator.batch_size
        batches = [missing[at : at + size] for at in range(0, len(missing), size)]
        running: set[Future[list[tuple[int, Reply]]]] = set()
        with ThreadPoolExecutor(generator.concurrency) as pool:
            try:
                while batches or running:
                    while batches and len(running) < generator.concurrency and affordable((len(running) + 1) * size):
                        running.add(pool.submit(fetch, batches.pop()))
                    if not running:
                        raise RunError(
                            f"Stopped at prompting.max_cost ({self._max_cost:g}), with {self.spent:.4g} spent. "
                            "The replies so far are kept: raise it and run again to go on."
                        )
                    finished, running = wait(running, return_when=FIRST_COMPLETED)
                    for at, reply in (each for future in finished for each in future.result()):
                        note(at, reply)
                    self._tick(len(replies), len(requests))
            except BaseException:
                generator.close()
                raise
        return [replies[at] for at in range(len(requests))]

    def _reply(self, stored: Any, name: str) -> Reply:
        try:
            return Reply(**{each.name: stored[each.name] for each in fields(Reply)})
        except (KeyError, TypeError):
            raise InputError(
                f"{self._store.url}/{name}: is not as nlichain wrote it. Delete it, to ask again."
            ) from None


def _cost(price: Price | None, request: Request, reply: Reply) -> float:
    """What counts against `max_cost`. Where the server gives no usage, an estimate stands in for it here."""
    if price is None:
        return 0.0
    if reply.prompt_tokens is None or reply.completion_tokens is None:
        return price.of(len(request.prompt) / CHARACTERS_PER_TOKEN, request.max_tokens)
    return price.of(reply.prompt_tokens, reply.completion_tokens)
