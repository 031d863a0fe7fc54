"""Rationales for the few-shot examples. A model writes them, and they are kept in a file that the user can edit."""

from collections.abc import Callable, Sequence

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.pairs import Pair
from nlichain.trainables.prompting.answers import read_label, without_answer
from nlichain.trainables.prompting.replies import Reply
from nlichain.trainables.prompting.templates import Prompter, Style

FILE = "rationales.yaml"
ATTEMPTS = 4
UNREACHED = "never reached this label; write one"  # stored files hold this exact text, so it must not change
PREFACE = """\
# Reasoning for the few-shot examples. It is model-labelled: no person has checked it. This file holds training text.
# Edit any `rationale` (and say so in its `source`); the next `nlichain prompt` uses it.
# To have another model write them, change `rationale_model` and delete this file.
"""


class _Entry(BaseModel):
    """One example and its rationale in rationales.yaml."""

    id: str = ""
    premise: str
    hypothesis: str
    label: str = ""
    rationale: str = ""
    source: str = ""


def _is_usable(entry: _Entry | None, pair: Pair) -> bool:
    """Return False if there is no entry, the pair's label has changed or the model failed to write the rationale."""
    if entry is None or entry.label not in ("", pair.label):
        return False
    return bool(entry.rationale.strip()) or not entry.source.endswith(UNREACHED)


def _read_entries(store: Store) -> list[_Entry]:
    try:
        return TypeAdapter(list[_Entry]).validate_python(yaml.load(store.read(FILE) or b"", yaml.BaseLoader) or [])
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{store.url}/{FILE}{where}: the file is not valid YAML in UTF-8. "
            "Put quotes around any text that contains a colon."
        ) from None
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        raise InputError(
            f"{store.url}/{FILE}: entry {location} is invalid ({problem['msg']}). Correct it, or delete the entry."
        ) from None


def rationales_for(
    examples: Sequence[Pair],
    store: Store,
    prompter: Prompter,
    answers: Sequence[str],
    model: str,
    ask: Callable[[list[str], int], list[Reply]],
) -> dict[Pair, str]:
    """Return a rationale for each few-shot example, from rationales.yaml or else newly written by a model.

    If the model's reasoning reaches the wrong label, it is asked again with the correct label given, for up to
    `ATTEMPTS` attempts in all. An example for which every attempt fails gets an empty rationale.

    Args:
        examples: The labelled pairs that need a rationale.
        store: The study folder's store. New rationales are added to its rationales.yaml.
        prompter: The prompt template.
        answers: The answer word of each label.
        model: The model's name, which is recorded as the source of each new rationale.
        ask: A function that takes prompts and the attempt's number, from 0, and returns the model's replies.
    """
    entries = {(entry.premise, entry.hypothesis): entry for entry in _read_entries(store)}
    before = dict(entries)
    needed = [pair for pair in examples if not _is_usable(entries.get((pair.premise, pair.hypothesis)), pair)]
    missing = needed
    written: dict[Pair, str] = {}
    for attempt in range(ATTEMPTS):
        if not missing:
            break
        gold = [prompter.meanings.index(pair.label or "") for pair in missing]
        hints = [answers[label] if attempt else None for label in gold]
        prompts = [prompter.render(pair, Style(answers, True), hint) for pair, hint in zip(missing, hints, strict=True)]
        for pair, label, reply in zip(missing, gold, ask(prompts, attempt), strict=True):
            if not reply.fault and read_label(reply.text, answers, True) == label and without_answer(reply.text):
                written[pair] = without_answer(reply.text)
        missing = [pair for pair in missing if pair not in written]
    for pair in needed:
        source = f"model-labelled by {model}" if pair in written else f"{model} {UNREACHED}"
        entries[pair.premise, pair.hypothesis] = _Entry(
            id=pair.id,
            premise=pair.premise,
            hypothesis=pair.hypothesis,
            label=pair.label or "",
            rationale=written.get(pair, ""),
            source=source,
        )
    if entries != before:
        text = yaml.safe_dump([entry.model_dump() for entry in entries.values()], sort_keys=False, allow_unicode=True)
        store.write(FILE, (PREFACE + text).encode())
    return {pair: entries[pair.premise, pair.hypothesis].rationale.strip() for pair in examples}
