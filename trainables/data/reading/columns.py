"""Finding which column of a table holds the premise, the hypothesis, the label, the id, the group and the annotator."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import NestedName
from nlichain.trainables.data.formats.locations import Location, line_in
from nlichain.trainables.data.words import count_words

# The recognised column names, in order of preference.
TEXT_NAMES = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("sentence_A", "sentence_B"),
    ("evidence", "claim"),
    ("sentence", "question"),
)
ROLE_NAMES = {
    "label": (
        "gold_label", "label", "labels", "entailment_judgment", "entailment_label", "entailment", "annotator_labels",
        "label.responses",
    ),
    "id": ("pair_id", "id", "uid", "idx", "index"),
    "group": ("group", "patient_id", "patient", "subject_id", "document_id", "doc_id"),
    "annotator": (
        "annotator", "annotator_id", "annotator_name", "annotated_by", "completed_by", "annotation_agent", "rater",
        "rater_id", "worker_id", "labeler", "labeller", "labeler_id", "coder", "coder_id", "reviewer", "reviewer_id",
    ),
}  # fmt: skip
TEXT_ROLES = ("premise", "hypothesis")
ROLES = (*TEXT_ROLES, *ROLE_NAMES)
PLAIN_ROLE_NAMES = {role: [re.sub("[_.]", "", name) for name in names] for role, names in ROLE_NAMES.items()}
_PATIENT_COLUMN = re.compile(
    r".*(patient|participant|subject|person|encounter|admission|hadm|visit|stay|case|medicalrecord|nhs)"
    r"_?(id|identifier|no|nr|num|number|key|code)|.*(patient|mrn)|mrn.*|(pat|pt|p)(id|no|num)|participant|subject"
)


def plain(name: str) -> str:
    """Return a column name in lower case without spaces or punctuation, so that `pairID` matches `Pair ID`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).lower())


def looks_like_patient(name: str) -> bool:
    """Return whether a column's name suggests that it identifies a patient, a participant or a visit."""
    return _PATIENT_COLUMN.fullmatch(plain(name)) is not None


@dataclass(frozen=True)
class Layout:
    """The options for reading a table of pairs: which columns to use, how to map labels, and which rows to keep.

    Most come from the user's `columns:`, `labels:` and `where:`.

    Attributes:
        columns: The column name for each role that the user assigned. The roles are listed in `ROLES`.
        labels: The user's mapping from label names in the file to other names, usually standard ones.
        keep: Further columns, whose values are copied to `Pair.extra`.
        optional: Roles that fall back to a recognised name if the column given in `columns` is absent.
        where: The accepted values of each filtered column. Rows with any other value are left out.
        watch: Columns by which another split filters its rows. Several values in one of them cause a warning.
        own_classes: The spellings, such as `n` or `na`, to keep as classes of their own instead of reading them as
            synonyms or missing values. With None, the other label names in the set decide.
        prefer_file_names: What to do if `labels` contradicts the class names in the file's metadata: use the file's
            names (True), or raise an error (False).
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    keep: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    watch: tuple[str, ...] = ()
    own_classes: frozenset[str] | None = None
    prefer_file_names: bool = False

    @property
    def expected_columns(self) -> list[str]:
        """Return the columns that the user named in `columns` or `where`, except for the premise and the hypothesis."""
        return [*(name for role, name in self.columns.items() if role in ROLE_NAMES), *self.where]

    @property
    def required_columns(self) -> dict[str, str]:
        """Return the column names that the user assigned and that the table must have, by role, such as "label"."""
        return {role: name for role, name in self.columns.items() if role not in self.optional}

    def _text_names(self, names: Sequence[str]) -> dict[str, str] | None:
        """Return which of the normalised `names` are the premise and the hypothesis, or None if either is absent."""
        for assigned, defaults in product((self.columns, self.required_columns), TEXT_NAMES):
            premise = plain(assigned.get("premise", defaults[0]))
            hypothesis = plain(assigned.get("hypothesis", defaults[1]))
            if premise in names and hypothesis in names and premise != hypothesis:
                return {"premise": premise, "hypothesis": hypothesis}
        return None

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row names both a premise column and a hypothesis column."""
        return self._text_names([plain(cell[:200]) for cell in cells]) is not None

    def locate(self, header: Sequence[str], path: Location, line: int) -> dict[str, int]:
        """Return the column index of each role in the header, such as "premise". `path` and `line` are for errors."""
        texts = {role: plain(header[index]) for role, index in self.locate_texts(header, path, line).items()}
        return self.locate_others(header, path, line, texts)

    def locate_texts(self, header: Sequence[str], path: Location, line: int) -> dict[str, int]:
        """Return the column index of the premise and of the hypothesis, by role. Each must occur exactly once."""
        names = [plain(cell) for cell in header]
        text_names = self._text_names(names)
        if text_names is None:
            raise InputError(
                f"{line_in(path, line)}: this row lacks the premise or the hypothesis{found_names(header)}. Add the "
                "missing text, or remove the row."
            )
        return {role: _only_index(names, name, path, line) for role, name in text_names.items()}

    def locate_others(self, header: Sequence[str], path: Location, line: int, chosen: dict[str, str]) -> dict[str, int]:
        """Find the label, id, group and annotator columns, and return the column index of each role that is present.

        `chosen` holds the normalised names of the premise and hypothesis columns, whose indices are returned too. It
        is empty for a table without text.
        """
        top_level = {plain(cell) for cell in header if not isinstance(cell, NestedName)}
        requested = {*map(plain, self.columns.values()), *chosen.values()} - top_level
        names = [plain(cell) if not isinstance(cell, NestedName) or plain(cell) in requested else "" for cell in header]
        has_labels = not set(PLAIN_ROLE_NAMES["label"]).isdisjoint(names)
        for role, recognised in PLAIN_ROLE_NAMES.items():
            if role == "label" and {"accept", "answer"} <= set(names):  # the selection in Prodigy's `choice` view
                recognised = ["accept", *recognised]
            if role == "annotator" and "inputhash" in names:  # versions of Prodigy without `_annotator_id`
                recognised = [*recognised, "sessionid"]
            required = role in self.required_columns
            assigned = [plain(self.columns[role])] if role in self.columns else []
            candidates = assigned if required else assigned + recognised
            if match := next((name for name in candidates if name in names), None):
                chosen[role] = match
            elif required and (has_labels or role not in ("label", "annotator")):  # a test file may have no labels
                raise InputError(
                    f"{line_in(path, line)}: there is no column '{self.columns[role]}' for the {role}"
                    f"{found_names(header)}. Correct the name in `columns:`."
                )
        return {
            role: names.index(name) if role == "annotator" else _only_index(names, name, path, line)
            for role, name in chosen.items()
        }


def _only_index(names: list[str], name: str, path: Location, line: int) -> int:
    """Return the index of a column name. Raise `InputError` if two columns have that name."""
    if names.count(name) > 1:
        raise InputError(
            f"{line_in(path, line)}: two columns are named '{name}'. Rename the one that should not be used."
        )
    return names.index(name)


def frame_column_list(names: Sequence[str]) -> str:
    """Format up to 100 column names of a frame for a message. Unlike a file's first row, they are never data."""
    listed = ", ".join(repr(name[:60]) for name in names[:100]) or "none"
    return f"{listed} and more" if len(names) > 100 else listed


def found_names(cells: Sequence[str]) -> str:
    """Return " (found: a, b, c)" for a message, or "" if the cells look like sentences, which may be patient text."""
    if not cells or any(len(cell) > 30 or len(cell.split()) > 2 or count_words(cell) > 5 for cell in cells):
        return ""
    return f" (found: {', '.join(cell.strip() for cell in cells[:20])})"
