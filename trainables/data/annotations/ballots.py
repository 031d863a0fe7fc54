"""Parsing of a row's annotation: its labels, its annotator, and whether the annotation tool marked it as rejected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from nlichain.trainables.data.annotations.votes import Ballot
from nlichain.trainables.data.formats.cells import UNSUBMITTED, as_key, cell_at, parse_literal, shown
from nlichain.trainables.data.formats.locations import Location
from nlichain.trainables.data.formats.row_types import IsHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.reading.columns import Layout, plain
from nlichain.trainables.data.reading.label_names import LabelReader
from nlichain.trainables.data.reading.row_filter import Cells, normalised_value

ReadBallot = Callable[[Cells, int], Ballot]  # takes a row's cells and its line number, and may raise UnusableCell

# These two map each cell value that excludes a row to the status that messages report.
_EXCLUDING_STATUSES = {
    **dict.fromkeys(("reject", "rejected"), "rejected"),
    **dict.fromkeys(("ignore", "ignored"), "ignored"),
    **dict.fromkeys(("cancelled", "canceled", "skipped", "discarded"), "cancelled"),
}
_CANCELLED_IF_TRUE = dict.fromkeys(("true", "1", "yes"), "cancelled")
_STATUS_COLUMNS = {
    "wascancelled": _CANCELLED_IF_TRUE,
    "assignmentstatus": _EXCLUDING_STATUSES,
    "annotationstatus": _EXCLUDING_STATUSES,
}
# An order or a claim can be cancelled or rejected too, so these count only if a column's name contains "annotat".
_GENERIC_STATUS_COLUMNS = {
    "status": _EXCLUDING_STATUSES,
    "skipped": _CANCELLED_IF_TRUE,
    "cancelled": _CANCELLED_IF_TRUE,
}
_PRODIGY_COLUMNS = {"inputhash", "taskhash", "viewid"}


@dataclass
class BallotParser:
    """Builds the functions that read one table's rows as `Ballot`s: labels, annotator and review status."""

    path: Location
    is_header: IsHeader
    layout: Layout
    label_reader: LabelReader

    @cached_property
    def _answer_is_status(self) -> bool:
        """Return whether the column `answer` holds only statuses such as `accept`, and no answers to questions."""
        return all(
            normalised_value(cells, header.index("answer")) in ("", "accept", "accepted", *_EXCLUDING_STATUSES)
            for _, header, cells in read_table(self.path, self.is_header)
            if "answer" in header
        )

    def for_header(self, header: Sequence[str], roles: dict[str, int]) -> ReadBallot | None:
        """Return a function that reads the labels, the annotator and the review status of a row with this header.

        `roles` maps each role, such as "label" or "annotator", to its column index.
        Return None if the header has no label column, or has neither an annotator column nor a status column.
        """
        if "label" not in roles:
            return None
        names = [plain(name) for name in header]
        recognised = _STATUS_COLUMNS | (_GENERIC_STATUS_COLUMNS if any("annotat" in name for name in names) else {})
        if "answer" in header and (not _PRODIGY_COLUMNS.isdisjoint(names) or self._answer_is_status):
            recognised["answer"] = _EXCLUDING_STATUSES
            if names[roles["label"]] == "answer":  # `accept` and `reject` are then the two classes
                recognised["answer"] = {"ignore": "ignored", "ignored": "ignored"}
        # A column that the user filters by, or that has a role, never excludes a row here. Prodigy's `answer` does.
        in_use = {*map(plain, self.layout.where), *({names[index] for index in roles.values()} - {"answer"})}
        status_columns = {
            index: recognised[name] for index, name in enumerate(names) if name in recognised and name not in in_use
        }
        argilla_column = names[roles["label"]] + "status"  # holds a list with one status for each label
        argilla_index = names.index(argilla_column) if argilla_column in names else len(header)

        def read_ballot(cells: Cells, line: int) -> Ballot:
            cell = cells[roles["label"]]
            annotator = as_key(shown(cells[roles["annotator"]])).lower() if "annotator" in roles else ""
            ballot = partial(Ballot, annotator=annotator, file=str(self.path))
            for index, statuses in status_columns.items():
                if status := statuses.get(normalised_value(cells, index)):
                    # Prodigy's `reject` says that the label is wrong. Other statuses discard the annotator's work.
                    rejects_label = names[index] == "answer" and status == "rejected"
                    rejected = self.label_reader.meanings(cell, self.path, line) if rejects_label else ()
                    return ballot(
                        (),
                        excluded_because=f"marked as {status} in `{header[index].strip()}`",
                        rejected_labels=rejected,
                    )
            states = parse_literal(cell_at(cells, argilla_index))
            if isinstance(states, list) and isinstance(labels := parse_literal(cell), list) and labels:
                cell = [label for label, state in zip(labels, states, strict=False) if state not in UNSUBMITTED]
                if not cell:
                    return ballot((), excluded_because=f"marked as cancelled in `{header[argilla_index].strip()}`")
            return ballot(self.label_reader.meanings(cell, self.path, line))

        return read_ballot if status_columns or "annotator" in roles or argilla_column in names else None


def with_files_as_annotators(ballots: dict[int, Ballot]) -> dict[int, Ballot]:
    """Count each file as one annotator if all rows have the same one, as in exports from separate installations."""
    if (
        len({ballot.annotator for ballot in ballots.values()}) > 1
        or len({ballot.file for ballot in ballots.values()}) < 2
    ):
        return ballots
    return {row: ballot._replace(annotator=ballot.file) for row, ballot in ballots.items()}


def with_rejections_as_class(
    ballots: dict[int, Ballot], label_reader: LabelReader, path: Location
) -> dict[int, Ballot]:
    """Read `reject` as a vote for the class `not_LABEL` if every row shows the same label, as in a binary task."""
    if len(label_reader.names) != 1 or not any(ballot.labels for ballot in ballots.values()):
        return ballots
    return ballots | {
        row: Ballot(
            label_reader.meanings(f"not_{ballot.rejected_labels[0]}", path, 1), ballot.annotator, file=ballot.file
        )
        for row, ballot in ballots.items()
        if ballot.rejected_labels
    }
