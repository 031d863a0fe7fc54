"""Which column is which."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from nlichain.trainables.common.errors import InputError

TEXT_NAMES = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("sentence_A", "sentence_B"),
    ("evidence", "claim"),
    ("sentence", "question"),
)
ROLE_NAMES = {
    "label": ("gold_label", "label", "labels", "entailment_judgment", "entailment_label", "entailment"),
    "id": ("pair_id", "id", "uid", "idx", "index"),
    "group": ("group", "patient_id", "patient", "subject_id", "document_id", "doc_id"),
}
ROLES = ("premise", "hypothesis", *ROLE_NAMES)
_PLAIN = {role: [re.sub("_", "", name) for name in names] for role, names in ROLE_NAMES.items()}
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
    """What the user said about a file: `columns:`, `labels:`, and other columns to keep."""

    columns: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    keep: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # roles for which a recognised name will do where the named column is absent

    def _text_names(self, names: Sequence[str]) -> tuple[str, str] | None:
        required = {role: name for role, name in self.columns.items() if role not in self.optional}
        for named, (premise, hypothesis) in product((self.columns, required), TEXT_NAMES):
            found = plain(named.get("premise", premise)), plain(named.get("hypothesis", hypothesis))
            if found[0] in names and found[1] in names and found[0] != found[1]:
                return found
        return None

    def is_header(self, cells: Sequence[str]) -> bool:
        return self._text_names([plain(cell[:200]) for cell in cells]) is not None

    def locate(self, header: Sequence[str], path: Path, line: int) -> dict[str, int]:
        """Role -> position, for the roles that this header has."""
        names = [plain(cell) for cell in header]
        text = self._text_names(names)
        if text is None:
            raise InputError(f"{path}, line {line}: {self.no_header(header)}")
        chosen = {"premise": text[0], "hypothesis": text[1]}
        for role, known in _PLAIN.items():
            required = role in self.columns and role not in self.optional
            wanted = [*([plain(self.columns[role])] if role in self.columns else []), *([] if required else known)]
            if found := next((name for name in wanted if name in names), None):
                chosen[role] = found
            elif required and (role != "label" or not set(known).isdisjoint(names)):  # a test file may have no labels
                raise InputError(
                    f"{path}, line {line}: no column '{self.columns[role]}' for the {role}{_listing(header)}. "
                    "Correct `columns:`."
                )
        for name in chosen.values():
            if names.count(name) > 1:
                raise InputError(f"{path}, line {line}: two columns are named '{name}'. Rename the one not to use.")
        return {role: names.index(name) for role, name in chosen.items()}

    def no_header(self, first_row: Sequence[str]) -> str:
        wanted = " and ".join(f"'{self.columns.get(role, role)}'" for role in ROLES[:2])
        return (
            f"no header names the columns {wanted}{_listing(first_row)}. The columns need naming: add a first line "
            "such as `premise,hypothesis,label`, or say which is which with "
            "`columns: {premise: NAME, hypothesis: NAME, label: NAME}` (on the command line, --column premise=NAME)."
        )


def _listing(cells: Sequence[str]) -> str:
    """The column names, for a message. A row that looks like sentences may be patient text, and is left out."""
    if not cells or any(len(cell) > 30 or len(cell.split()) > 2 for cell in cells):
        return ""
    return f" (found: {', '.join(cell.strip() for cell in cells[:20])})"
