"""The prompts that a study sends, and for `check` their number and estimated cost."""

import os
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from nlichain.search.config.loader import StudyFile
from nlichain.search.config.prompting import PromptedModel
from nlichain.search.study.data.corpus import Corpus, overlaps
from nlichain.search.tuning.plan import curve_order
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import derive_seed
from nlichain.trainables.common.network import Unreachable
from nlichain.trainables.common.split_names import DEV, TEST
from nlichain.trainables.data.labels import ENTAILMENT, NOT_ENTAILMENT, label_name
from nlichain.trainables.data.pairs import Pair
from nlichain.trainables.models.hub import find_folder
from nlichain.trainables.prompting import rationales
from nlichain.trainables.prompting.address import OPENAI_KEY, Address
from nlichain.trainables.prompting.answers import answer_words
from nlichain.trainables.prompting.replies import CHARACTERS_PER_TOKEN, Price
from nlichain.trainables.prompting.templates import Prompter, Style
from nlichain.trainables.prompting.window import fits

MAX_TOKENS = {False: 64, True: 512}  # of a reply, without and with a chain of thought
USUAL_TOKENS = {False: 4, True: 100}  # likewise, for the estimate


class Variant(NamedTuple):
    """One combination of prompt settings: the number of examples, chain of thought, and the words to answer with."""

    shots: int
    chain_of_thought: bool
    aligned_answers: bool


class Questions:
    """The prompts for a study's language models. Creating it checks the `prompting:` section against the data."""

    def __init__(self, file: StudyFile, corpus: Corpus) -> None:
        study = file.study
        if study.prompting is None:
            raise InputError(f"{file.path} has no `prompting:` section. Add one with `models:`; see docs/prompting.md.")
        self.settings = settings = study.prompting
        self.corpus = corpus.preprocessed(study.preprocessing)
        self._answer_overrides = {label_name(name): word for name, word in settings.answers.items()}
        self._check_settings()
        train = self.corpus.hold_out.train
        n_questions = sum(pair.hypothesis.endswith("?") for pair in train.pairs)
        is_question_set = overlaps(train) is not None or n_questions > len(train) / 2
        is_two_way = corpus.labels == (ENTAILMENT, NOT_ENTAILMENT)
        self.prompter = Prompter(settings.template, corpus.labels, is_question_set and is_two_way)
        self.examples = train.take(curve_order(corpus.hold_out.train, study.seed)[: max(settings.shots)]).pairs
        combinations = product(settings.shots, settings.chain_of_thought, settings.aligned_answers)
        self.variants = [Variant(*combination) for combination in combinations]
        self.needs_rationales = bool(self.examples) and True in settings.chain_of_thought
        # Dev is needed only to choose between variants.
        self.splits = list(dict.fromkeys([DEV, corpus.reported] if len(self.variants) > 1 else [corpus.reported]))
        self.rows: dict[str, list[int]] = {}  # by split, the sample that is prompted
        for split in self.splits:
            shuffled = np.random.default_rng(derive_seed(study.seed, "limit")).permutation(corpus.hold_out_rows(split))
            if split == TEST:  # a limited sample is spent on pairs that can be scored
                is_seen = np.array([pair.id in corpus.seen_ids for pair in corpus.splits[TEST].pairs])
                shuffled = shuffled[np.argsort(is_seen[shuffled], kind="stable")]
            self.rows[split] = sorted(shuffled[: settings.limit].tolist())

    def _check_settings(self) -> None:
        settings, corpus = self.settings, self.corpus
        n_train = len(corpus.hold_out.train)
        if max(settings.shots) > n_train:
            raise InputError(
                f"`prompting.shots`: {max(settings.shots)} is more than train's {n_train} pairs. Lower it."
            )
        if unknown := self._answer_overrides.keys() - {*corpus.labels, *corpus.label_names}:
            raise InputError(
                f"`prompting.answers`: '{min(unknown)}' is not a label. Use {', '.join(corpus.label_names)}."
            )
        if len({word.lower() for word in self.answers(aligned=True)}) < len(corpus.labels):
            raise InputError("`prompting.answers`: two labels have the same answer. Give each its own.")
        for model in (*settings.models, settings.rationale_writer):
            if settings.max_cost and model.endpoint and model.price_per_million is None:
                raise InputError(
                    f"`prompting.max_cost` needs a `price_per_million` for {model.name}. Add it, with 0 if it is free."
                )

    def answers(self, aligned: bool) -> list[str]:
        """Return the word with which a model should answer each label, in the order of `corpus.labels`.

        With `aligned`, these are everyday words such as `true` and `false`, instead of the labels' names.
        """
        return answer_words(self.corpus.labels, self.corpus.label_names, aligned, self._answer_overrides)

    def prompts(self, split: str, variant: Variant, reasons: dict[Pair, str]) -> list[str]:
        """Return a prompt for each sampled pair of a split. `reasons` holds the few-shot examples' rationales."""
        examples = self.examples[: variant.shots]
        style = Style(self.answers(variant.aligned_answers), variant.chain_of_thought, examples, reasons)
        return [self.prompter.render(pair, style) for pair in self.corpus.splits[split].take(self.rows[split]).pairs]

    def repeats(self, model: PromptedModel) -> int:
        """Return how often each prompt is sent. A local model at temperature 0 is deterministic, so it gets it once."""
        return self.settings.repeats if model.endpoint or model.temperature else 1


def price_of(model: PromptedModel) -> Price | None:
    return Price(**model.price_per_million.model_dump()) if model.price_per_million else None


def max_reply_tokens(model: PromptedModel, chain_of_thought: bool) -> int:
    return model.max_tokens or MAX_TOKENS[chain_of_thought]


def describe_prompting(file: StudyFile, corpus: Corpus) -> Iterator[str]:
    """Yield the lines in which `check` gives each prompted model's requests, tokens, cost and destination."""
    questions = Questions(file, corpus)
    settings = questions.settings
    for name in settings.local_models:
        try:
            find_folder(file.locate(name), weights=False, downloads=file.downloads)
        except Unreachable as error:
            yield f"Warning: `nlichain prompt` cannot run here. {error}"
    placeholder_reasons = dict.fromkeys(questions.examples, "x" * USUAL_TOKENS[True] * CHARACTERS_PER_TOKEN)
    prompts = [
        (variant, text)
        for variant in questions.variants
        for split in questions.splits
        for text in questions.prompts(split, variant, placeholder_reasons)
    ]
    prompt_tokens = sum(len(text) for _, text in prompts) / CHARACTERS_PER_TOKEN
    reply_tokens = sum(USUAL_TOKENS[variant.chain_of_thought] for variant, _ in prompts)
    splits = " and ".join(questions.splits)
    yield f"\nPrompting: each model gets {len(questions.variants)} variants of the prompt, on {splits}"
    total_cost = 0.0
    for model in settings.models:
        repeats = questions.repeats(model)
        estimate = "cost unknown"
        if price := price_of(model):
            cost = repeats * price.of(prompt_tokens, reply_tokens)
            total_cost += cost
            estimate = f"estimated cost {cost:.4f}"
        destination = f"text goes to {model.endpoint}" if model.endpoint else "on this machine"
        size = f"{repeats * len(prompts):,} requests, about {repeats * (prompt_tokens + reply_tokens):,.0f} tokens"
        yield f"  {model.name}: {size}, {estimate}; {destination}"
        if model.endpoint:
            yield from _describe_endpoint(model, prompts)
    if questions.needs_rationales:
        n_examples = len(questions.examples)
        if price := price_of(settings.rationale_writer):
            shortest = min(len(text) for _, text in prompts) / CHARACTERS_PER_TOKEN
            total_cost += n_examples * price.of(shortest, USUAL_TOKENS[True])
        n_requests = f"{n_examples} to {n_examples * rationales.ATTEMPTS}"
        yield f"  {settings.rationale_writer.name} also gets {n_requests} requests, to write the examples' rationales"
    if total_cost:
        yield f"  Estimated cost in all: {total_cost:.4f}"
    if settings.max_cost and total_cost > settings.max_cost:
        yield f"Warning: the estimate is above prompting.max_cost ({settings.max_cost:g}), which would stop the run"


def _describe_endpoint(model: PromptedModel, prompts: list[tuple[Variant, str]]) -> Iterator[str]:
    if os.environ.get(OPENAI_KEY) and not Address.parse(model.endpoint or "").key_variable(model.api_key_env):
        yield f"    {OPENAI_KEY} is not sent there. If the server needs a key, name its variable in `api_key_env`"
    n_too_long = sum(
        not fits(text, max_reply_tokens(model, variant.chain_of_thought), model.window) for variant, text in prompts
    )
    if n_too_long:
        yield (
            f"Warning: {n_too_long:,} of {len(prompts):,} prompts may not fit {model.name}'s `window` of "
            f"{model.window} tokens with their replies, and would count as wrong. Lower `shots` or `max_tokens`, or "
            "serve a larger window"
        )
