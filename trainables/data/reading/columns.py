"""Which column is which."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.formats.cells import Inner
from nlichain.trainables.data.formats.locations import Place, line_in

TEXT_NAMES = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("sentence_A", "sentence_B"),
    ("evidence", "claim"),
    ("sentence", "question"),
)
ROLE_NAMES = {
    "label": (
        "gold_label",
        "label",
        "labels",
        "entailment_judgment",
        "entailment_label",
        "entailment",
        "annotator_labels",
        "label.responses",
    ),
    "id": ("pair_id", "id", "uid", "idx", "index"),
    "group": ("group", "patient_id", "patient", "subject_id", "document_id", "doc_id"),
    "annotator": (
        *(
            "annotator",
            "annotator_id",
            "annotator_name",
            "annotated_by",
            "completed_by",
            "annotation_agent",
            "rater",
            "rater_id",
        ),
        *("worker_id", "labeler", "labeller", "labeler_id", "coder", "coder_id", "reviewer", "reviewer_id"),
    ),
}
ROLES = ("premise", "hypothesis", *ROLE_NAMES)
_PLAIN = {role: [re.sub("[_.]", "", name) for name in names] for role, names in ROLE_NAMES.items()}
_OF_LABELS = ("label", "annotator")
_PATIENT = re.compile(
    r".*(patient|participant|subject|person|encounter|admission|hadm|visit|stay|case|medicalrecord|nhs)"
    r"_?(id|identifier|no|nr|num|number|key|code)|.*(patient|mrn)|mrn.*|(pat|pt|p)(id|no|num)|participant|subject"
)


def plain(name: str) -> str:
    """A column name without its case, spaces and punctuation: `pairID`, `pair_ID` and `Pair ID` are one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).lower())


def looks_like_patient(name: str) -> bool:
    return _PATIENT.fullmatch(plain(name)) is not None


@dataclass(frozen=True)
class Layout:
    """What the user said about a file: `columns:`, `labels:`, `where:`, and other columns to keep."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    keep: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # roles for which a recognised name will do where the named column is absent
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)  # column -> the values of the rows to read
    watch: tuple[str, ...] = ()  # columns by which another split picks its rows
    literal: frozenset[str] | None = None  # as `meaning_of` takes it; None where the set's own names should decide
    labels_yield: bool = False  # whether a file's own names for its class numbers go over `labels`

    @property
    def named(self) -> list[str]:
        """The columns that the user named, other than those of the texts."""
        return [*(name for role, name in self.columns.items() if role in ROLE_NAMES), *self.where]

    def _text_names(self, names: Sequence[str]) -> tuple[str, str] | None:
        required = {role: name for role, name in self.columns.items() if role not in self.optional}
        for named, (premise, hypothesis) in product((self.columns, required), TEXT_NAMES):
            found = plain(named.get("premise", premise)), plain(named.get("hypothesis", hypothesis))
            if found[0] in names and found[1] in names and found[0] != found[1]:
                return found
        return None

    def is_header(self, cells: Sequence[str]) -> bool:
        return self._text_names([plain(cell[:200]) for cell in cells]) is not None

    def locate(self, header: Sequence[str], path: Place, line: int) -> dict[str, int]:
        """Role -> position, for the roles that this header has."""
        premise, hypothesis = (plain(header[at]) for at in self.locate_texts(header, path, line))
        return self.locate_others(header, path, line, {"premise": premise, "hypothesis": hypothesis})

    def locate_texts(self, header: Sequence[str], path: Place, line: int) -> tuple[int, int]:
        names = [plain(cell) for cell in header]
        if (text := self._text_names(names)) is None:
            raise InputError(f"{line_in(path, line)}: {self._lacking(header)}")
        for name in (name for name in text if names.count(name) > 1):
            raise _twice(name, path, line)
        return names.index(text[0]), names.index(text[1])

    def locate_others(self, header: Sequence[str], path: Place, line: int, chosen: dict[str, str]) -> dict[str, int]:
        """The same, where the texts' columns are `chosen`, or there are none."""
        outer = {plain(cell) for cell in header if not isinstance(cell, Inner)}
        asked = {*map(plain, self.columns.values()), *chosen.values()} - outer
        names = [plain(cell) if not isinstance(cell, Inner) or plain(cell) in asked else "" for cell in header]
        for role, known in _PLAIN.items():
            required = role in self.columns and role not in self.optional
            if role == "label" and {"accept", "answer"} <= set(names):  # what was chosen in Prodigy's `choice` view
                known = ["accept", *known]
            wanted = [*([plain(self.columns[role])] if role in self.columns else []), *([] if required else known)]
            if role == "annotator" and "inputhash" in names:  # Prodigy, before it had `_annotator_id`
                wanted += ["sessionid"] * (not required)
            if found := next((name for name in wanted if name in names), None):
                chosen[role] = found
            elif required and (
                role not in _OF_LABELS or not set(_PLAIN["label"]).isdisjoint(names)
            ):  # a test file may have no labels
                raise InputError(
                    f"{line_in(path, line)}: no column '{self.columns[role]}' for the {role}{listing(header)}. "
                    "Correct `columns:`."
                )
        for role, name in chosen.items():
            if names.count(name) > 1 and role != "annotator":
                raise _twice(name, path, line)
        return {role: names.index(name) for role, name in chosen.items()}

    def _lacking(self, header: Sequence[str]) -> str:
        return f"this row lacks the premise or the hypothesis{listing(header)}. Add it, or remove the row."

    def no_header(self, first_row: Sequence[str], named: bool) -> str:
        """`named`: whether the format names its columns, and has no first line."""
        wanted = " and ".join(f"'{self.columns.get(role, role)}'" for role in ROLES[:2])
        cause = "lacks the columns" if named else "no header names the columns"
        line = "" if named else "add a first line such as `premise,hypothesis,label`, or "
        return (
            f"{cause} {wanted}{listing(first_row)}. The columns need naming: {line}say which is which with "
            "`columns: {premise: NAME, hypothesis: NAME, label: NAME}` (on the command line, --column premise=NAME)."
        )

    def lacks_columns(self, names: Sequence[str]) -> str:
        """Of a frame."""
        wanted = " and ".join(f"'{self.columns.get(role, role)}'" for role in ROLES[:2])
        return (
            f"lacks the columns {wanted}. It has {named_in_full(names)}. Rename them, or say which is which with "
            "`columns={'premise': NAME, 'hypothesis': NAME}`."
        )


def named_in_full(names: Sequence[str]) -> str:
    """A frame's columns. Their names are never a row of text, so all can be shown."""
    return (", ".join(repr(name[:60]) for name in names[:100]) or "none") + " and more" * (len(names) > 100)


def _twice(name: str, path: Place, line: int) -> InputError:
    return InputError(f"{line_in(path, line)}: two columns are named '{name}'. Rename the one not to use.")


def listing(cells: Sequence[str]) -> str:
    """The column names, for a message. A row that looks like sentences may be patient text, and is left out."""
    if not cells or any(len(cell) > 30 or len(cell.split()) > 2 for cell in cells):
        return ""
    return f" (found: {', '.join(cell.strip() for cell in cells[:20])})"
