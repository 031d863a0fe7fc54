"""`prompt`: every model, asked in every way, on the target's scored splits."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from nlichain.search.commands.steps.conclusions import conclude
from nlichain.search.commands.steps.session import Session, opened
from nlichain.search.config.loader import Given, StudyFile, StudySource, read_study
from nlichain.search.config.prompting import PromptedModel
from nlichain.search.study.caches import downloads_for
from nlichain.search.study.data.corpus import Corpus, overlaps
from nlichain.search.study.directory import Location
from nlichain.search.study.results import (
    PROMPTED,
    UNPARSED,
    Answered,
    Prompted,
    Variant,
    sampled_rows,
    stored_results,
)
from nlichain.search.tuning.plan import curve_order
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.network import Unreachable
from nlichain.trainables.data.labels import ENTAILMENT, NOT_ENTAILMENT, label_name
from nlichain.trainables.data.pairs import Pair
from nlichain.trainables.models.hub import find_folder
from nlichain.trainables.prompting import rationales
from nlichain.trainables.prompting.address import OPENAI_KEY, Address
from nlichain.trainables.prompting.answers import answer_words, read_label
from nlichain.trainables.prompting.asker import Asker
from nlichain.trainables.prompting.replies import CHARACTERS_PER_TOKEN, Generator, Price, Reply, Request
from nlichain.trainables.prompting.templates import STOP, Prompter, Style
from nlichain.trainables.prompting.window import fits, looks_cut, within

MAX_TOKENS = {False: 64, True: 512}  # without and with a chain of thought
USUAL_TOKENS = {False: 4, True: 100}  # for the estimate
RETRY_TEMPERATURE = 0.7  # for a rationale that reached the wrong label


class Questions:
    """Everything that a study will ask. Making it checks the `prompting:` section against the data."""

    def __init__(self, file: StudyFile, corpus: Corpus) -> None:
        if (settings := file.study.prompting) is None:
            raise InputError(
                f"{file.path}: has no `prompting:` section. Add one with `models:`; see docs/prompting.md."
            )
        self.settings, self.corpus = settings, corpus.preprocessed(file.study.preprocessing)
        train = self.corpus.hold_out.train
        if max(settings.shots) > len(train):
            raise InputError(
                f"`prompting.shots`: {max(settings.shots)} is more than train's {len(train)} pairs. Lower it."
            )
        self._own = {label_name(name): word for name, word in settings.answers.items()}
        if unknown := self._own.keys() - {*corpus.labels, *corpus.label_names}:
            raise InputError(f"`prompting.answers`: '{min(unknown)}' is no label. Use {', '.join(corpus.label_names)}.")
        if len({word.lower() for word in self.answers(True)}) < len(corpus.labels):
            raise InputError("`prompting.answers`: two labels have the same answer. Give each its own.")
        for model in (*settings.models, settings.reasoner) if settings.max_cost else ():
            if model.endpoint and model.price_per_million is None:
                raise InputError(
                    f"`prompting.max_cost` needs a `price_per_million` for {model.name}. Add it; 0 will do."
                )
        asking = overlaps(train) is not None or sum(p.hypothesis.endswith("?") for p in train.pairs) > len(train) / 2
        self.prompter = Prompter(
            settings.template, corpus.labels, asking and corpus.labels == (ENTAILMENT, NOT_ENTAILMENT)
        )
        self.examples = train.take(curve_order(corpus.hold_out.train, file.study.seed)[: max(settings.shots)]).pairs
        self.ways = list(product(settings.shots, settings.chain_of_thought, settings.aligned_answers))
        self.needs_rationales = bool(self.examples) and True in settings.chain_of_thought
        self.rows = sampled_rows(file.study, corpus)
        # Dev only chooses between ways of asking.
        self.splits = list(dict.fromkeys(["dev"] * (len(self.ways) > 1) + [corpus.reported]))

    def answers(self, aligned: bool) -> list[str]:
        return answer_words(self.corpus.labels, self.corpus.label_names, aligned, self._own)

    def prompts(self, split: str, way: tuple[int, bool, bool], reasons: dict[Pair, str]) -> list[str]:
        shots, reasoned, aligned = way
        style = Style(self.answers(aligned), reasoned, self.examples[:shots], reasons)
        return [self.prompter.render(pair, style) for pair in self.corpus.splits[split].take(self.rows[split]).pairs]

    def repeats(self, model: PromptedModel) -> int:
        """A local model at temperature 0 would say the same again, so it is asked once."""
        return self.settings.repeats if model.endpoint or model.temperature else 1


def _price(model: PromptedModel) -> Price | None:
    return Price(**model.price_per_million.model_dump()) if model.price_per_million else None


def _max_tokens(model: PromptedModel, reasoned: bool) -> int:
    return model.max_tokens or MAX_TOKENS[reasoned]


def _describe_endpoint(model: PromptedModel, asked: list[tuple[tuple[int, bool, bool], str]]) -> Iterator[str]:
    if os.environ.get(OPENAI_KEY) and not Address.parse(model.endpoint or "").key_variable(model.api_key_env):
        yield f"    {OPENAI_KEY} is not sent there. If the server needs a key, name its variable in `api_key_env`"
    if long := sum(not fits(text, _max_tokens(model, way[1]), model.window) for way, text in asked):
        yield (
            f"Warning: {long:,} of {len(asked):,} prompts may not fit {model.name}'s `window` of {model.window} tokens "
            "with their replies, and would count as wrong. Lower `shots` or `max_tokens`, or serve a larger window"
        )


def describe_prompting(file: StudyFile, corpus: Corpus) -> Iterator[str]:
    questions = Questions(file, corpus)
    for name in questions.settings.local_models:
        try:
            find_folder(file.locate(name), weights=False, downloads=file.downloads)
        except Unreachable as error:
            yield f"Warning: `nlichain prompt` cannot run here. {error}"
    reasons = dict.fromkeys(questions.examples, "x" * USUAL_TOKENS[True] * CHARACTERS_PER_TOKEN)
    asked = [
        (way, text)
        for way in questions.ways
        for split in questions.splits
        for text in questions.prompts(split, way, reasons)
    ]
    tokens = sum(len(text) for _, text in asked) / CHARACTERS_PER_TOKEN, sum(USUAL_TOKENS[way[1]] for way, _ in asked)
    yield f"\nPrompting, in {len(questions.ways)} ways, on {' and '.join(questions.splits)}"
    total = 0.0
    for model in questions.settings.models:
        repeats, price = questions.repeats(model), _price(model)
        cost = repeats * price.of(*tokens) if price else None
        total += cost or 0
        where = f"text goes to {model.endpoint}" if model.endpoint else "on this machine"
        estimate = "cost unknown" if cost is None else f"estimated cost {cost:.4f}"
        size = f"{repeats * len(asked):,} requests, about {repeats * sum(tokens):,.0f} tokens"
        yield f"  {model.name}: {size}, {estimate}; {where}"
        if model.endpoint:
            yield from _describe_endpoint(model, asked)
    if questions.needs_rationales:
        count, reasoner = len(questions.examples), questions.settings.reasoner
        each = min(len(text) for _, text in asked) / CHARACTERS_PER_TOKEN, USUAL_TOKENS[True]
        total += count * price.of(*each) if (price := _price(reasoner)) else 0
        yield f"  and {count} to {count * rationales.ATTEMPTS} requests to {reasoner.name}, for rationales"
    if total:
        yield f"  Estimated cost in all: {total:.4f}"
    if (limit := questions.settings.max_cost) and total > limit:
        yield f"Warning: the estimate is above prompting.max_cost ({limit:g}), which would stop the run"


class _Run:
    def __init__(self, session: Session, questions: Questions) -> None:
        self.session, self.questions, self._told = session, questions, time.monotonic()
        self.asker = Asker(session.directory.store, questions.settings.max_cost, self._tick)

    def _tick(self, done: int, total: int) -> None:
        if time.monotonic() > self._told + 15:
            self._told = time.monotonic()
            self.session.progress.say(f"  {done:,} of {total:,} replies")

    def generator(self, model: PromptedModel) -> Generator:
        if model.endpoint:
            from nlichain.trainables.prompting.endpoint import Endpoint

            return Endpoint(model.name, model.endpoint, model.api_key_env, model.concurrency, model.request_fields)
        from nlichain.trainables.prompting.local import Local

        file = self.session.file
        return Local(model.name, file.locate(model.name), model.batch_size, model.window, file.downloads)

    def ask(self, model: PromptedModel, generator: Generator, requests: list[Request], watched: bool) -> list[Reply]:
        if not model.endpoint:
            return self.asker.ask(generator, _price(model), requests, watched=False)
        # The window stays out of the store, so that another one neither asks again nor finds old refusals.
        fitting = {at: each for at, each in enumerate(requests) if fits(each.prompt, each.max_tokens, model.window)}
        sent = list(fitting.values())
        found = dict(zip(fitting, self.asker.ask(generator, _price(model), sent, watched), strict=True))
        replies = [within(model.window, found.get(at)) for at in range(len(requests))]
        if said := [reply.said for reply in replies if reply.said]:
            self.session.progress.warn(f"{model.name} refused {len(said):,} of the requests, the first with: {said[0]}")
        if cut := sum(map(looks_cut, requests, replies)):
            self.session.progress.warn(
                f"{model.name} counted far fewer tokens than {cut:,} of the prompts hold, so its server may have cut "
                "them. Set `window` to the server's context length"
            )
        return replies

    def reasons(self) -> dict[Pair, str]:
        questions, model = self.questions, self.questions.settings.reasoner
        if not questions.needs_rationales:
            return {}
        generator, store = self.generator(model), self.session.directory.store

        def ask(prompts: list[str], attempt: int) -> list[Reply]:
            temperature = RETRY_TEMPERATURE if attempt else model.temperature
            requests = [Request(text, _max_tokens(model, True), temperature, STOP, attempt) for text in prompts]
            # Only all of the examples are a fair sample: fewer are those that failed before.
            return self.ask(model, generator, requests, watched=not attempt and len(prompts) == len(questions.examples))

        found = rationales.rationales_for(
            questions.examples, store, questions.prompter, questions.answers(False), model.name, ask
        )
        generator.close()
        if empty := sum(not text for text in found.values()):
            self.session.progress.warn(
                f"{empty} examples have no rationale. Write them in {store.url}/{rationales.FILE}"
            )
        return found

    def variant(
        self, model: PromptedModel, generator: Generator, way: tuple[int, bool, bool], reasons: dict[Pair, str]
    ) -> Variant:
        questions, (shots, reasoned, aligned) = self.questions, way
        variant = Variant(model=model.name, shots=shots, chain_of_thought=reasoned, aligned_answers=aligned)
        splits, adapted, price = {}, set[str](), _price(model)
        for split in questions.splits:
            prompts, repeats = questions.prompts(split, way, reasons), questions.repeats(model)
            self.session.progress.say(f"{model.name}, {variant.style}: {len(prompts) * repeats:,} prompts on {split}")
            most = _max_tokens(model, reasoned)
            requests = [
                Request(text, most, model.temperature, STOP, repeat) for repeat in range(repeats) for text in prompts
            ]
            replies = self.ask(model, generator, requests, watched=True) * (questions.settings.repeats // repeats)
            splits[split] = _answered(replies, len(prompts), questions.answers(aligned), reasoned, price)
            adapted.update(note for reply in replies for note in reply.adapted)
            for reason, count in splits[split].unparsed.items():
                self.session.progress.warn(f"{count:,} of {len(replies):,} replies count as wrong: {reason}")
        for note in sorted(adapted):
            self.session.progress.warn(f"{model.name} refused a setting: {note}")
        return variant.replace(splits=splits, adapted=sorted(adapted))


def _answered(replies: list[Reply], pairs: int, answers: list[str], reasoned: bool, price: Price | None) -> Answered:
    labels = [None if reply.fault else read_label(reply.text, answers, reasoned) for reply in replies]
    unparsed = Counter(
        r.fault or "the reply names no label" for r, label in zip(replies, labels, strict=True) if label is None
    )
    predictions = [UNPARSED if label is None else label for label in labels]
    known = all(reply.prompt_tokens is not None and reply.completion_tokens is not None for reply in replies)
    tokens = sum(reply.prompt_tokens or 0 for reply in replies), sum(reply.completion_tokens or 0 for reply in replies)
    return Answered(
        predictions=[predictions[at : at + pairs] for at in range(0, len(predictions), pairs)],
        unparsed=dict(unparsed),
        prompt_tokens=tokens[0] if known else None,
        completion_tokens=tokens[1] if known else None,
        cost=price.of(*tokens) if price and known else None,
        seconds=sum(reply.seconds for reply in replies),
    )


def prompt(study: StudySource, out: Location, cache: Location | None, progress: Progress) -> dict[str, Any]:
    file = read_study(study, Given(downloads=downloads_for(out, cache)))
    with opened(file, out, progress, prompts=True) as session:
        questions, directory = Questions(session.file, session.corpus), session.directory
        run, variants = _Run(session, questions), list[Variant]()
        generators = [run.generator(model) for model in questions.settings.models]
        session.begin(session.check_data())

        def store_and_conclude() -> dict[str, Any]:
            results = Prompted(
                test=session.manifest.test, split=session.corpus.reported, rows=questions.rows, variants=variants
            )
            directory.store.write(PROMPTED, results.model_dump_json().encode())
            return conclude(session)

        try:
            reasons = run.reasons()
            for model, generator in zip(questions.settings.models, generators, strict=True):
                for way in questions.ways:
                    variants.append(run.variant(model, generator, way, reasons))
                generator.close()
        except (InputError, RunError):
            earlier, _ = stored_results(directory)
            if len(variants) > len(earlier.variants if earlier else ()):
                store_and_conclude()  # the ways that were answered in full
            raise
        return store_and_conclude()
