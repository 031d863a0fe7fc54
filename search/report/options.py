"""What the user asks to see of the data itself: --by, --categories and --with-text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nlichain.search.study.inputs import Inputs
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.reading.id_tables import read_by_id


def _why_no_pairs(inputs: Inputs | None) -> str:
    if inputs is None:
        return "--by and --with-text need a study folder. For a predictions folder use --categories FILE."
    if inputs.has_frames:
        return (
            f"--by and --with-text need data files: {inputs.unreadable} For errors by a column, give --categories a "
            "file of it and `id`. For the text, save the rows as a file, and run that with a new --out."
        )
    return f"--by and --with-text read the study's data files again: {inputs.unreadable or inputs.outdated}"


@dataclass(frozen=True)
class ReportOptions:
    by: tuple[str, ...] = ()  # the corpus must have been read with these columns kept
    categories: Path | None = None
    with_text: bool = False

    @cached_property
    def category_rows(self) -> dict[str, dict[str, str]]:
        return read_by_id(self.categories) if self.categories else {}

    def check(self, inputs: Inputs | None) -> None:
        """Refuse a wrong flag before anything is trained or written. A predictions folder has no inputs."""
        corpus = inputs.corpus if inputs else None
        if (self.by or self.with_text) and corpus is None:
            raise InputError(_why_no_pairs(inputs))
        if corpus is None:
            return
        pairs = [pair for split in corpus.scored.values() for pair in split.pairs]
        for at, column in enumerate(self.by):
            if not any(pair.extra[at] for pair in pairs):
                raise InputError(
                    f"--by {column}: {corpus.dev.source} has no such column, or it is empty. Check the name."
                )
        labelled = (split for split in corpus.scored.values() if split.labelled)
        self.check_categories(pair.id for split in labelled for pair in split.pairs)

    def check_categories(self, ids: Iterable[str]) -> None:
        if self.categories and self.category_rows.keys().isdisjoint(ids):
            raise InputError(f"{self.categories}: none of its ids is a dev or test id. Use the ids of labels.csv.")
