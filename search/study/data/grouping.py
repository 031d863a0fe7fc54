"""Reports which column keeps pairs together in a split, and warns if another column should."""

import shlex

from nlichain.search.config.schema import Target
from nlichain.trainables.data.reading.columns import looks_like_patient
from nlichain.trainables.data.reading.reader import first_pair


def grouped_by(target: Target) -> str:
    """Return what defines the target's groups, for a message: `premise`, or `the column 'NAME'`."""
    column = first_pair(target.train_paths, target.layout).roles.get("group")
    return "premise" if column is None else f"the column '{column}'"


def patient_warnings(target: Target) -> list[str]:
    """Return a warning for each unused column that looks like a patient id, if the study splits the file itself."""
    if not (target.fractions or target.folds):
        return []
    stream = first_pair(target.train_paths, target.layout)
    used = {name for role, name in stream.roles.items() if role != "id"}
    return [
        f"the column '{name}' looks like a patient id, but pairs are grouped by {grouped_by(target)}. If one "
        "patient's pairs are on both sides of a split, the scores are optimistically biased. To keep them together, "
        "choose a new --out and set `target.columns.group`, or with a file of pairs add --column "
        f"{shlex.quote(f'group={name}')}"
        for name in map(str.strip, stream.header)
        if name not in used and looks_like_patient(name)
    ]
