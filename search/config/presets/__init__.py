"""The presets `fast`, `balanced` and `best`, as YAML files.

A study folder stores the values that it began with, so a release may change them.
"""

from importlib.resources import files
from typing import Any, Literal

import yaml

PresetName = Literal["fast", "balanced", "best"]


def preset(name: str) -> dict[str, Any]:
    """Return a preset's study keys. `trials_each` is the number of trials for each encoder and chain."""
    return yaml.safe_load(files(__package__).joinpath(f"{name}.yaml").read_text("utf-8"))
