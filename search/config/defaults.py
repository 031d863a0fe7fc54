"""Supplies the default values of the keys that a study file omits.

A study folder stores the defaults that it began with and resumes with them, so a release may improve any of them.
"""

from typing import Any, Self, get_args

from pydantic import BaseModel

from nlichain.search.config import presets
from nlichain.search.config.schema import Curve, EncoderChoice, Search, Study, Target, Training

Keys = dict[str, Any]  # part of a study file

_KEEP_HEAD = "encoders.keep_head"  # in `study` or a preset: the default for each encoder
_SECTIONS = ("target", "search", "training", "intermediate", "curve")  # these merge key by key; other values replace


class Defaults(BaseModel, frozen=True):
    """Every default that affects results. A preset overrides a recipe, which overrides `study`.

    Attributes:
        study: The defaults that apply to every study.
        recipes: The defaults for the `training` section, by recipe.
        fold_epochs: The numbers of epochs to search with folds, for each recipe that relies on early stopping.
        presets: The study keys of each preset, by its name.
    """

    study: Keys
    recipes: dict[str, Keys]
    fold_epochs: dict[str, list[int]]
    presets: dict[str, Keys]

    @classmethod
    def current(cls) -> Self:
        """Return the defaults of this release, for a new study."""
        study = {name: Study.model_fields[name].default for name in ("seed", "metric", "zero_shot", "bag_of_words")}
        study["target"] = {name: Target.model_fields[name].default for name in ("stratify", "strip_deid")}
        for name, section in (("search", Search), ("training", Training), ("curve", Curve)):
            study[name] = section().model_dump(mode="json")
        study[_KEEP_HEAD] = EncoderChoice.model_fields["keep_head"].default
        return cls(
            study=study,
            recipes={"classic": {"max_epochs": 80, "patience": 4, "dropout": None}},
            fold_epochs={"classic": [5, 8]},  # where early stopping ends a strong and a weak encoder's training
            presets={name: presets.preset(name) for name in get_args(presets.PresetName)},
        )

    def with_plan(self, keys: Keys) -> Self:
        """Return these defaults with the keys that the planner chose in every preset."""
        planned = {name: _merged(preset, keys) for name, preset in self.presets.items()}
        return self.model_copy(update={"presets": planned})

    def with_preset(self, keys: Keys) -> Keys:
        """Return a study's keys together with those of its preset. A time limit replaces the preset's trial count."""
        preset = dict(self.presets.get(_word(keys.get("preset")), {}))
        preset.pop(_KEEP_HEAD, None)
        preset.pop("budget", None)
        trials_each = preset.pop("trials_each", None)
        if trials_each and "time_limit" not in keys:
            n_chains = _count(keys["chains"]) if "chains" in keys else 1 + _count(keys.get("intermediates", {}))
            n_encoders = _count((preset | keys)["encoders"])
            preset = _merged(preset, {"search": {"trials": trials_each * n_chains * n_encoders}})
        return _merged(preset, keys)

    def resolve(self, keys: Keys, context: dict[str, Any] | None = None) -> Study:
        """Return the study that these keys describe, with a default for each key that they leave out.

        Raises:
            ValidationError: A key is unknown or missing, or has a wrong value.
        """
        keys = self.with_preset(keys)
        training = _section(keys, "training")
        recipe = _word(training.get("recipe", self.study["training"]["recipe"]))
        defaults = _merged(self.study, {"training": self.recipes.get(recipe, {})})
        if _section(keys, "target").get("folds"):
            # With folds an intermediate stage stops on its own dataset, and the schema refuses `stop_on: target`.
            intermediate = dict(defaults["training"]["intermediate"])
            del intermediate["stop_on"]
            defaults["training"] = defaults["training"] | {"intermediate": intermediate}
            if recipe in self.fold_epochs and "max_epochs" not in training:
                defaults = _merged(defaults, {"search": {"max_epochs": self.fold_epochs[recipe]}})
        del defaults[_KEEP_HEAD]
        if "target" not in keys:
            del defaults["target"]  # so that the error names the section
        study = Study.model_validate(_merged(defaults, keys), context=context)
        keep_head = {"keep_head": (self.study | self.presets.get(study.preset or "", {}))[_KEEP_HEAD]}
        encoders = [
            encoder if "keep_head" in encoder.model_fields_set else encoder.model_copy(update=keep_head)
            for encoder in study.encoders
        ]
        return study.model_copy(update={"encoders": encoders})


def _word(value: object) -> str:
    return str(value).strip().lower()


def _count(value: object) -> int:
    return len(value) if isinstance(value, list | dict) else 1


def _section(keys: Keys, name: str) -> Keys:
    """Return the section `name` of a study's unvalidated keys, or {} if it is missing or is not a mapping."""
    section = keys.get(name)
    return section if isinstance(section, dict) else {}


def _merged(defaults: Keys, keys: Keys) -> Keys:
    """Return `defaults` overridden by `keys`. A section in `_SECTIONS` is merged key by key."""
    sections = [name for name in _SECTIONS if name in defaults and isinstance(keys.get(name), dict)]
    return defaults | keys | {name: _merged(defaults[name], keys[name]) for name in sections}
