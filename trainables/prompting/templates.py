"""Rendering of prompts from a Jinja template, which the user can replace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

from nlichain.trainables.common.errors import InputError, first_line
from nlichain.trainables.data.formats.text_files import read_text
from nlichain.trainables.data.labels import CONTRADICTION, ENTAILMENT, NEUTRAL, NOT_ENTAILMENT
from nlichain.trainables.data.pairs import Pair

DEFAULT = Path(__file__).with_name("prompt.j2")
STOP = ("\n\nPremise:", "\n\nSentence:")  # these stop a model that starts to invent another example
# The descriptions of the labels in a prompt, when hypotheses are statements and when they are questions.
STATEMENTS = {
    ENTAILMENT: "the premise contains what it takes to know that the hypothesis is true",
    NOT_ENTAILMENT: "it does not",
    CONTRADICTION: "the premise shows that the hypothesis is false",
    NEUTRAL: "the premise leaves the hypothesis open",
}
QUESTIONS = {ENTAILMENT: "the sentence contains the answer", NOT_ENTAILMENT: "it does not"}


@dataclass(frozen=True)
class Style:
    """The options for one kind of prompt: answer words, chain of thought, and few-shot examples."""

    answers: Sequence[str]  # the answer word of each label
    chain_of_thought: bool
    examples: Sequence[Pair] = ()
    rationales: Mapping[Pair, str] | None = None


class Prompter:
    """Renders prompts from a template. Creating it checks that the template is valid and includes the pair.

    Args:
        path: The user's template, or None for the default one.
        meanings: Each label's standard name, such as "entailment".
        questions: Whether the hypotheses are questions, and not statements.
    """

    def __init__(self, path: Path | None, meanings: Sequence[str], questions: bool) -> None:
        self._path = path or DEFAULT
        self.meanings = meanings
        self._questions = questions
        try:
            environment = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
            self._template = environment.from_string(read_text(self._path))
        except TemplateSyntaxError as error:
            raise InputError(
                f"{self._path}, line {error.lineno}: the template has a syntax error ({error.message}). Correct it."
            ) from None
        sample = self.render(Pair("", "\1premise", "\1hypothesis", None, ""), Style(meanings, False))
        if "\1premise" not in sample or "\1hypothesis" not in sample:
            raise InputError(
                f"{self._path}: the template never shows the pair to the model. "
                "Add {{ premise }} and {{ hypothesis }} to it."
            )

    def render(self, pair: Pair, style: Style, hint: str | None = None) -> str:
        """Return the prompt for a pair. `hint` is the correct answer, for a prompt that asks only to explain it."""
        answer = dict(zip(self.meanings, style.answers, strict=True))
        described = QUESTIONS if self._questions else STATEMENTS
        options = [
            {"label": meaning, "answer": word, "description": described.get(meaning, f"the pair's label is {word}")}
            for meaning, word in sorted(answer.items(), key=lambda option: option[0] != ENTAILMENT)
        ]
        examples = [
            {
                "premise": example.premise,
                "hypothesis": example.hypothesis,
                "answer": answer[example.label or ""],
                "rationale": (style.rationales or {}).get(example, "") if style.chain_of_thought else "",
            }
            for example in style.examples
        ]
        try:
            return self._template.render(
                premise=pair.premise,
                hypothesis=pair.hypothesis,
                options=options,
                examples=examples,
                chain_of_thought=style.chain_of_thought,
                questions=self._questions,
                hint=hint,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise InputError(
                f"{self._path}: the template could not be rendered: {first_line(error)}. "
                "Correct it. docs/prompting.md lists the variables that it can use."
            ) from None
