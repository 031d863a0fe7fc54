"""Recognises the temporary folders that earlier releases left behind when they were killed."""

import os
import re
from contextlib import suppress
from pathlib import Path

from nlichain.trainables.common.drafts import is_idle, remove

_ONLY_CHILD = {"export": "model", "demo": "generated"}


def remove_old_drafts(folder: Path) -> None:
    """Remove the abandoned `.export-XXXXXXXX` and `.demo-XXXXXXXX` folders directly inside `folder`.

    A user's folder may have such a name, so it must also have the content that those releases wrote.
    """
    with suppress(OSError):
        for path in folder.iterdir():
            match = re.fullmatch(r"\.(export|demo)-[a-z0-9_]{8}", path.name)
            with suppress(OSError):
                if match and set(os.listdir(path)) <= {_ONLY_CHILD[match[1]]} and is_idle(path):  # noqa: PTH208
                    remove(path)
