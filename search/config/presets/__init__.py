"""Named defaults: a preset's for a whole study, and a recipe's for `training:`. A study's own keys go over them.

Stored studies rest on these values, so they never change: other values get another name.
"""

from importlib.resources import files
from typing import Any, Literal, get_args

import yaml

PresetName = Literal["fast", "balanced", "best"]
RECIPES: dict[str, dict[str, Any]] = {"anneal": {"max_epochs": 5, "patience": None, "dropout": 0.0}}
FOLD_EPOCHS = [5, 8]  # where early stopping ends up, for a strong encoder and a weak one (docs/performance.md)


def preset(name: str) -> dict[str, Any]:
    return yaml.safe_load(files(__package__).joinpath(f"{name}.yaml").read_text("utf-8"))


def with_preset(given: dict[str, Any]) -> dict[str, Any]:
    """A preset has so many trials for each encoder and chain. Under a time limit, that sizes the search instead."""
    if (name := str(given.get("preset")).strip().lower()) not in get_args(PresetName):
        return given
    defaults = preset(name)
    each = defaults.pop("trials_each")
    if "time_limit" not in given:
        chains = _count(given["chains"]) if "chains" in given else 1 + _count(given.get("intermediates", {}))
        defaults["search"]["trials"] = each * chains * _count((defaults | given)["encoders"])
    return _over(defaults, given)


def with_fold_epochs(given: dict[str, Any]) -> dict[str, Any]:
    """A fold never stops early, so the classic recipe's 80 epochs are no default for it."""
    target, training = given.get("target"), given.get("training", {})
    if not (isinstance(target, dict) and target.get("folds") and isinstance(training, dict)):
        return given
    said = "max_epochs" in training or str(training.get("recipe")).strip().lower() in RECIPES
    return given if said else _over({"search": {"max_epochs": FOLD_EPOCHS}}, given)


def _count(value: Any) -> int:
    return len(value) if isinstance(value, list | dict) else 1


def _over(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    sections = [key for key in given if isinstance(given[key], dict) and isinstance(defaults.get(key), dict)]
    return defaults | given | {key: _over(defaults[key], given[key]) for key in sections}
