"""Prompts, from a Jinja template that the user can replace."""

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
STOP = ("\n\nPremise:", "\n\nSentence:")  # a model that goes on to invent the next example
STATEMENTS = {
    ENTAILMENT: "the premise contains what it takes to know that the hypothesis is true",
    NOT_ENTAILMENT: "it does not",
    CONTRADICTION: "the premise shows that the hypothesis is false",
    NEUTRAL: "the premise leaves the hypothesis open",
}
QUESTIONS = {ENTAILMENT: "the sentence contains the answer", NOT_ENTAILMENT: "it does not"}


@dataclass(frozen=True)
class Style:
    """One way of asking."""

    answers: Sequence[str]  # for each label
    chain_of_thought: bool
    examples: Sequence[Pair] = ()
    rationales: Mapping[Pair, str] | None = None


class Prompter:
    def __init__(self, path: Path | None, meanings: Sequence[str], questions: bool) -> None:
        self._path, self.meanings, self._questions = path or DEFAULT, meanings, questions
        try:
            environment = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
            self._template = environment.from_string(read_text(self._path))
        except TemplateSyntaxError as error:
            raise InputError(f"{self._path}, line {error.lineno}: {error.message} Correct the template.") from None
        trial = self.render(Pair("", "\1premise", "\1hypothesis", None, ""), Style(meanings, False))
        if "\1premise" not in trial or "\1hypothesis" not in trial:
            raise InputError(f"{self._path}: never shows the pair. Add {{{{ premise }}}} and {{{{ hypothesis }}}}.")

    def render(self, pair: Pair, style: Style, hint: str | None = None) -> str:
        answer, described = (
            dict(zip(self.meanings, style.answers, strict=True)),
            QUESTIONS if self._questions else STATEMENTS,
        )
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
            raise InputError(f"{self._path}: {first_line(error)}. docs/prompting.md lists its variables.") from None
