"""`nlichain prompt`: score each language model on the target data, with each combination of prompt settings."""

import time
from collections import Counter
from typing import Any

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate, Predictions, Usage, prompt_style
from nlichain.ensembling.candidates.kinds import PROMPTED
from nlichain.ensembling.evaluation.scores import NONE
from nlichain.search.commands.steps.conclusions import conclude
from nlichain.search.commands.steps.questions import Questions, Variant, max_reply_tokens, price_of
from nlichain.search.commands.steps.session import Session, opened, read_study_for
from nlichain.search.config.loader import StudySource
from nlichain.search.config.prompting import PromptedModel
from nlichain.search.study.candidates import store_candidates, stored_ids
from nlichain.search.study.directory import Location
from nlichain.search.study.remembered import cache_for
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.data.pairs import Pair
from nlichain.trainables.prompting import rationales
from nlichain.trainables.prompting.answers import read_label
from nlichain.trainables.prompting.asker import Asker
from nlichain.trainables.prompting.replies import Generator, Reply, Request
from nlichain.trainables.prompting.templates import STOP
from nlichain.trainables.prompting.window import fits, seems_truncated, within

RETRY_TEMPERATURE = 0.7  # for a rationale that reached the wrong label
PROGRESS_EVERY_SECONDS = 15


def prompt(
    study: StudySource, out: Location, cache: Location | None, progress: Progress, device: str = "auto"
) -> dict[str, Any]:
    """Prompt the study's language models, store their predictions, and return the contents of summary.json.

    Each model becomes one candidate for each combination of shots, chain of thought and answer words. Those
    without an endpoint run on `device`.
    """
    cache = cache_for(out, cache, progress.warn)
    with opened(read_study_for(study, out, cache, progress), out, progress, prompts=True) as session:
        questions = Questions(session.file, session.corpus)
        prompting = _Prompting(session, questions, device)
        generators = [prompting.generator(model) for model in questions.settings.models]
        session.begin(session.check_data())
        candidates: list[Candidate] = []

        def store_and_conclude() -> dict[str, Any]:
            store_candidates(session.directory, session.manifest, PROMPTED, candidates)
            return conclude(session)

        try:
            reasons = prompting.rationales()
            for model, generator in zip(questions.settings.models, generators, strict=True):
                for variant in questions.variants:
                    candidates.append(prompting.candidate(len(candidates), model, generator, variant, reasons))
                generator.close()
        except (InputError, RunError):
            if len(candidates) > len(stored_ids(session.directory, PROMPTED)):
                store_and_conclude()  # keeps the variants that were completed
            raise
        return store_and_conclude()


class _Prompting:
    """Sends one study's prompts, and reports progress and warnings."""

    def __init__(self, session: Session, questions: Questions, device: str) -> None:
        self._device = device
        self._session = session
        self._questions = questions
        self._last_report = time.monotonic()
        self._asker = Asker(session.directory.store, questions.settings.max_cost, self._report_progress)

    def _report_progress(self, done: int, total: int) -> None:
        if time.monotonic() > self._last_report + PROGRESS_EVERY_SECONDS:
            self._last_report = time.monotonic()
            self._session.progress.say(f"  {done:,} of {total:,} replies")

    def generator(self, model: PromptedModel) -> Generator:
        """Return the object that generates a model's replies: a client for its endpoint, or the local model."""
        if model.endpoint:
            from nlichain.trainables.prompting.endpoint import Endpoint

            return Endpoint(model.name, model.endpoint, model.api_key_env, model.concurrency, model.request_fields)
        from nlichain.trainables.prompting.local import Local

        file = self._session.file
        source = file.locate(model.name)
        warn = self._session.progress.warn
        return Local(model.name, source, model.batch_size, model.window, file.downloads, self._device, warn)

    def _ask(self, model: PromptedModel, generator: Generator, requests: list[Request], watched: bool) -> list[Reply]:
        """Return a reply for each request. With `watched`, raise an error if an endpoint's first replies all fail."""
        if not model.endpoint:
            return self._asker.ask(generator, price_of(model), requests, watched=False)
        # The window is applied here and not stored, so that changing it repeats no request.
        sent = [
            index for index, request in enumerate(requests) if fits(request.prompt, request.max_tokens, model.window)
        ]
        received = self._asker.ask(generator, price_of(model), [requests[index] for index in sent], watched)
        by_index = dict(zip(sent, received, strict=True))
        replies = [within(model.window, by_index.get(index)) for index in range(len(requests))]
        warn = self._session.progress.warn
        if refusals := [reply.said for reply in replies if reply.said]:
            warn(f"{model.name} refused {len(refusals):,} of the requests, the first with: {refusals[0]}")
        if n_cut := sum(map(seems_truncated, requests, replies)):
            warn(
                f"{model.name} counted far fewer tokens than {n_cut:,} of the prompts hold, so its server may have cut "
                "them. Set `window` to the server's context length"
            )
        return replies

    def rationales(self) -> dict[Pair, str]:
        """Return the written reasoning for each few-shot example, or {} if no prompt needs it.

        A prompt needs it if it has both examples and a chain of thought.
        """
        questions = self._questions
        if not questions.needs_rationales:
            return {}
        model = questions.settings.rationale_writer
        generator = self.generator(model)
        store = self._session.directory.store

        def ask(prompts: list[str], attempt: int) -> list[Reply]:
            temperature = RETRY_TEMPERATURE if attempt else model.temperature
            requests = [Request(text, max_reply_tokens(model, True), temperature, STOP, attempt) for text in prompts]
            # A subset of the examples consists of those that failed before, so it says little about the endpoint.
            return self._ask(
                model, generator, requests, watched=not attempt and len(prompts) == len(questions.examples)
            )

        reasons = rationales.rationales_for(
            questions.examples, store, questions.prompter, questions.answers(False), model.name, ask
        )
        generator.close()
        if n_empty := sum(not text for text in reasons.values()):
            self._session.progress.warn(
                f"{n_empty} examples have no rationale. Write them in {store.url}/{rationales.FILE}"
            )
        return reasons

    def candidate(
        self, number: int, model: PromptedModel, generator: Generator, variant: Variant, reasons: dict[Pair, str]
    ) -> Candidate:
        """Prompt one model with the prompt settings in `variant`, and return its predictions as a candidate.

        `number` is the number in the candidate's id. `reasons` holds the written reasoning for each few-shot example.
        """
        questions, progress = self._questions, self._session.progress
        settings = variant._asdict()
        max_tokens = max_reply_tokens(model, variant.chain_of_thought)
        repeats = questions.repeats(model)
        predictions = {}
        adapted: set[str] = set()
        for split in questions.splits:
            prompts = questions.prompts(split, variant, reasons)
            progress.say(f"{model.name}, {prompt_style(settings)}: {len(prompts) * repeats:,} prompts on {split}")
            requests = [
                Request(text, max_tokens, model.temperature, STOP, repeat)
                for repeat in range(repeats)
                for text in prompts
            ]
            # A deterministic model's replies count once for each repeat.
            replies = self._ask(model, generator, requests, watched=True) * (questions.settings.repeats // repeats)
            predictions[split] = self._predictions(model, variant, split, replies)
            adapted.update(note for reply in replies for note in reply.adapted)
        for note in sorted(adapted):
            progress.warn(f"{model.name} refused a setting: {note}")
        settings["adapted"] = sorted(adapted)
        preprocessing = self._session.manifest.preprocessing
        return Candidate(
            PROMPTED.id(number), PROMPTED.name, model.name, preprocessing, settings=settings, predictions=predictions
        )

    def _predictions(self, model: PromptedModel, variant: Variant, split: str, replies: list[Reply]) -> Predictions:
        """Read a label from each reply. The replies are ordered by repeat, and then by pair."""
        corpus = self._questions.corpus
        answers = self._questions.answers(variant.aligned_answers)
        alphabetical_index = [corpus.alphabetical_labels.index(label) for label in corpus.labels]
        labels = []
        unparsed: Counter[str] = Counter()
        for reply in replies:
            label = None if reply.fault else read_label(reply.text, answers, variant.chain_of_thought)
            labels.append(NONE if label is None else alphabetical_index[label])
            if label is None:
                unparsed[reply.fault or "the reply names no label"] += 1
        for reason, count in unparsed.items():
            self._session.progress.warn(f"{count:,} of {len(replies):,} replies count as wrong: {reason}")
        prompt_tokens = completion_tokens = cost = None
        if all(reply.prompt_tokens is not None and reply.completion_tokens is not None for reply in replies):
            prompt_tokens = sum(reply.prompt_tokens or 0 for reply in replies)
            completion_tokens = sum(reply.completion_tokens or 0 for reply in replies)
            if price := price_of(model):
                cost = price.of(prompt_tokens, completion_tokens)
        usage = Usage(dict(unparsed), prompt_tokens, completion_tokens, cost, sum(reply.seconds for reply in replies))
        rows = self._questions.rows[split]
        return Predictions.of_labels(np.reshape(labels, (-1, len(rows))), len(corpus.labels), rows, usage)
