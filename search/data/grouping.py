"""What keeps a file's pairs together when it is split, and whether another column should."""

import re
import shlex
from pathlib import Path

from nlichain.trainables.data.columns import Layout, plain
from nlichain.trainables.data.reader import read_header

_PATIENT = re.compile(
    r".*(patient|participant|subject|person|encounter|admission|hadm|visit|stay|case|medicalrecord|nhs)"
    r"_?(id|identifier|no|nr|num|number|key|code)|.*(patient|mrn)|mrn.*|(pat|pt|p)(id|no|num)|participant|subject"
)


def describe_groups(path: Path, layout: Layout) -> tuple[str, list[str]]:
    """What the groups are, and a warning for each other column that looks like a patient's id."""
    header = read_header(path, layout)
    used = layout.locate(header, path, 1)
    group = f"the column '{header[used['group']].strip()}'" if "group" in used else "premise"
    others = [name.strip() for at, name in enumerate(header) if at == used.get("id") or at not in used.values()]
    return group, [
        f"the column '{name}' looks like a patient id, but pairs are grouped by {group}. If one patient's pairs land "
        f"in both train and test, the scores run high. To keep them together: --column {shlex.quote(f'group={name}')}"
        for name in others
        if _PATIENT.fullmatch(plain(name))
    ]
