"""What a row says of its pair besides a label: whose opinion it is, and whether its tool counts it."""

from collections.abc import Callable, Sequence
from functools import cached_property

from nlichain.trainables.data.annotations.votes import Ballot
from nlichain.trainables.data.formats.cells import UNSUBMITTED, shown, written_out
from nlichain.trainables.data.formats.locations import Place
from nlichain.trainables.data.formats.row_types import IsHeader
from nlichain.trainables.data.formats.tables import read_table
from nlichain.trainables.data.reading.columns import Layout, plain
from nlichain.trainables.data.reading.label_names import Naming
from nlichain.trainables.data.reading.row_filter import Cells, value_at

BallotReader = Callable[[Cells, int], Ballot]  # of a row's cells and its line. Raises NotText

_REFUSED = {
    **dict.fromkeys(("reject", "rejected"), "rejected"),
    **dict.fromkeys(("ignore", "ignored"), "ignored"),
    **dict.fromkeys(("cancelled", "canceled", "skipped", "discarded"), "cancelled"),
}
_IF_TRUE = dict.fromkeys(("true", "1", "yes"), "cancelled")
_VERDICTS = {"wascancelled": _IF_TRUE, "assignmentstatus": _REFUSED, "annotationstatus": _REFUSED}
# An order or a claim is cancelled and rejected too, so these count only in a file that speaks of annotating.
_BESIDE_ANNOTATIONS = {"status": _REFUSED, "skipped": _IF_TRUE, "cancelled": _IF_TRUE}
_OF_PRODIGY = {"inputhash", "taskhash", "viewid"}


class BallotBox:
    """For one file."""

    def __init__(self, path: Place, is_header: IsHeader, layout: Layout, naming: Naming) -> None:
        self._path, self._is_header, self._layout, self._naming = path, is_header, layout, naming

    @cached_property
    def _answers_are_verdicts(self) -> bool:
        """As in Prodigy, and unlike the answers to questions."""
        return all(
            value_at(cells, header.index("answer")) in ("", "accept", "accepted", *_REFUSED)
            for _, header, cells in read_table(self._path, self._is_header)
            if "answer" in header
        )

    def reader(self, header: Sequence[str], roles: dict[str, int]) -> BallotReader | None:
        """None where the rows under this header have nothing but their labels."""
        if (label_at := roles.get("label")) is None:
            return None
        names, annotator_at = [plain(name) for name in header], roles.get("annotator")
        known = _VERDICTS | (_BESIDE_ANNOTATIONS if any("annotat" in name for name in names) else {})
        if "answer" in header and (not _OF_PRODIGY.isdisjoint(names) or self._answers_are_verdicts):
            known["answer"] = _REFUSED
        taken = {*map(plain, self._layout.where), *(names[at] for at in roles.values())}  # the user's to judge
        columns = {at: known[name] for at, name in enumerate(names) if name in known.keys() - taken}
        status_at = names.index(own) if (own := f"{names[label_at]}status") in names else None

        def read(cells: Cells, line: int) -> Ballot:
            cell, annotator = cells[label_at], "" if annotator_at is None else shown(cells[annotator_at])
            for at, words in columns.items():
                if said := words.get(value_at(cells, at)):
                    denies = (names[at], said) == ("answer", "rejected")  # the label, and not the annotator's work
                    against = self._naming.meanings(cell, self._path, line) if denies else ()
                    return Ballot((), annotator, f"marked as {said} in `{header[at].strip()}`", against)
            if status_at is not None and status_at < len(cells):
                given, states = (
                    written_out(each) if isinstance(each, str) else each for each in (cell, cells[status_at])
                )
                if isinstance(given, list) and isinstance(states, list) and given:
                    cell = [label for label, state in zip(given, states, strict=False) if state not in UNSUBMITTED]
                    if not cell:
                        return Ballot((), annotator, f"marked as cancelled in `{header[status_at].strip()}`")
            return Ballot(self._naming.meanings(cell, self._path, line), annotator)

        return read if columns or annotator_at is not None or status_at is not None else None
