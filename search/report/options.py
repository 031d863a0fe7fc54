"""Holds and checks the flags that add values from the data to the report: --by, --categories and --with-text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nlichain.ensembling.evaluation.csv_files import unmarked
from nlichain.search.study.inputs import Inputs
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.reading.id_tables import read_by_id


def _why_no_pairs(inputs: Inputs | None) -> str:
    if inputs is None:
        return "--by and --with-text need a study folder. For a predictions folder, use --categories FILE."
    if inputs.has_frames:
        return (
            f"--by and --with-text need data files: {inputs.unreadable} To count errors by a column, save that column "
            "and `id` as a file, and give it to --categories. To see the text, save the rows as a file, and run that "
            "file with a new --out."
        )
    return (
        "--by and --with-text need the study's data files, which are missing or have changed: "
        f"{inputs.unreadable or inputs.outdated}"
    )


@dataclass(frozen=True)
class ReportOptions:
    """The values from the data that the user asked to see in the report.

    Attributes:
        by: Columns of the data to count errors by. The corpus must have been read with these columns kept.
        categories: A file with an `id` column, and further columns to count errors by.
        with_text: Whether to show the text of the pairs whose labels are suspect.
    """

    by: tuple[str, ...] = ()
    categories: Path | None = None
    with_text: bool = False

    @cached_property
    def category_rows(self) -> dict[str, dict[str, str]]:
        """The rows of the categories file, by pair id."""
        rows = read_by_id(self.categories) if self.categories else {}
        # The ids may be copied from the data, or from labels.csv, which marks formulas as text.
        return rows | dict(zip(unmarked(rows), rows.values(), strict=True))

    def check(self, inputs: Inputs | None) -> None:
        """Raise `InputError` if a flag cannot be used with this study. `inputs` is None for a predictions folder."""
        corpus = inputs.corpus if inputs else None
        if corpus is None:
            if self.by or self.with_text:
                raise InputError(_why_no_pairs(inputs))
            return
        for index, column in enumerate(self.by):
            if not any(pair.extra[index] for split in corpus.scored.values() for pair in split.pairs):
                raise InputError(
                    f"--by {column}: {corpus.dev.source} has no such column, or the column is empty. Check the name."
                )
        self.check_categories(pair.id for split in corpus.scored.values() if split.labelled for pair in split.pairs)

    def check_categories(self, ids: Iterable[str]) -> None:
        """Raise `InputError` if a categories file was given, and it has none of these pair ids."""
        if self.categories and self.category_rows.keys().isdisjoint(ids):
            raise InputError(f"{self.categories}: none of its ids is a dev or test id. Use the ids from labels.csv.")
