"""What keeps a file's pairs together when it is split, and whether another column should."""

import shlex

from nlichain.search.config.schema import Target
from nlichain.trainables.data.columns import looks_like_patient
from nlichain.trainables.data.reader import read_header


def _columns(target: Target) -> tuple[list[str], dict[str, int]]:
    header = read_header(target.train, target.layout)
    return [name.strip() for name in header], target.layout.locate(header, target.train, 1)


def grouped_by(target: Target) -> str:
    names, used = _columns(target)
    return f"the column '{names[used['group']]}'" if "group" in used else "premise"


def patient_warnings(target: Target) -> list[str]:
    """Where the study makes its own splits: one for each column that looks like a patient's id, and is no group."""
    if not (target.fractions or target.folds):
        return []
    names, used = _columns(target)
    return [
        f"the column '{name}' looks like a patient id, but pairs are grouped by {grouped_by(target)}. If one "
        "patient's pairs land on both sides of a split, the scores run high. To keep them together, choose a new "
        f"--out and set `target.columns.group`, or with a file of pairs add --column {shlex.quote(f'group={name}')}"
        for at, name in enumerate(names)
        if (at == used.get("id") or at not in used.values()) and looks_like_patient(name)
    ]
