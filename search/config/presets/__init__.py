"""The presets `fast`, `balanced` and `best`, and the plans that they choose from. Both are data, in presets.yaml.

A study folder stores the values that it began with, so a release may change them.
"""

from importlib.resources import files
from typing import Any, Literal, NamedTuple

import yaml

PresetName = Literal["fast", "balanced", "best"]
DEFAULT_PRESET: PresetName = "balanced"


class Option(NamedTuple):
    """One of the plans that a preset chooses from."""

    keys: dict[str, Any]  # the study keys that override the preset's
    folds: int  # for a file of pairs that suits folds. 0 is a hold-out
    least_pairs: int  # of a training set for which it is tried


def _content() -> dict[str, Any]:
    return yaml.safe_load(files(__package__).joinpath("presets.yaml").read_text("utf-8"))


def preset(name: str) -> dict[str, Any]:
    """Return a preset's study keys, its `budget`, and `trials_each`, the trials for each encoder and chain."""
    content = _content()
    return content["keys"] | content["budgets"][name]


def options() -> list[Option]:
    """Return the plans, the most accurate first."""
    content = _content()
    found = []
    for plan in content["plans"]:
        keys = dict(content["top_layer_keys"]) if "tuned_layers" in plan else {}
        keys["encoders"] = [{"name": name, "optional": True} for name in plan["encoders"]]
        if "tuned_layers" in plan:
            keys["training"] = keys["training"] | {"tuned_layers": plan["tuned_layers"]}
        if "learning_rate" in plan:
            keys["search"] = {"learning_rate": plan["learning_rate"]}
        found.append(Option(keys, plan["folds"], plan.get("least_pairs", 0)))
    return found


def encoders_of_plans() -> list[str]:
    """Return the name of every encoder that a plan may start from, the most accurate first."""
    return list(dict.fromkeys(encoder["name"] for option in options() for encoder in option.keys["encoders"]))
