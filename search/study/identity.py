"""Whether a study file is the study that a folder holds.

A study may grow, but nothing may change under a trial. Failed trials and untouched models bind nothing: they
give way to the change.
"""

import uuid
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from nlichain.search.config.loader import StudyFile
from nlichain.search.config.schema import Study
from nlichain.search.config.space import SearchSpace
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import DATA_CHECK, SLICES, StudyDirectory
from nlichain.search.study.records import FOLDS_FORMAT, FORMAT, PLACES_FORMAT, READER, ROWS_FORMAT, Manifest, Trial
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.models.hub import encoder_key
from nlichain.trainables.stage import TRAINING_VERSION, Encoder

# What a study writes under a name that a user's own file could have.
OURS = {
    *("summary.json", "selection.json", "report.html", "curve-results.json", DATA_CHECK, SLICES),
    *("predictions", "trials", "prefixes", "tables", "curve", "prompting"),
}
ENCODER = "the encoder "


class Reconciled(NamedTuple):
    manifest: Manifest  # the folder's, brought up to the study file
    trials: list[Trial]  # of the search
    obsolete: list[Trial]  # failed or untouched, under settings that the study no longer has
    new_test: bool  # whether the stored test predictions may be of other pairs


def require_free(directory: StudyDirectory) -> None:
    """Refuse a folder that holds no study, and something that a study would replace."""
    if not directory.is_study and not directory.has_study_files and (taken := OURS & set(directory.store.names())):
        raise InputError(
            f"{directory.store.url}: is not a study folder, and its {min(taken)} would be replaced. "
            "Choose another --out."
        )


def reconcile(directory: StudyDirectory, file: StudyFile, corpus: Corpus) -> Reconciled:
    """Refuses a different study. Nothing is written."""
    study, space = file.study, SearchSpace.of(file.study)
    new, trials, curve = _manifest(study, corpus, space), directory.trials(), directory.trials("curve")
    old = directory.manifest() if directory.is_study else new  # a lost one's place is taken by the stages' keys
    before = _settings(study, defaults=True) | old.identity
    changed = [key for key, value in new.identity.items() if before.get(key, value) != value]
    changed += [ENCODER + name for name in _changed_encoders(file, old.encoders)]

    def causes(trial: Trial) -> list[str]:
        outside = space.excludes(trial.config, trial.params) if trial.size is None else []
        if trial.is_zero_shot:
            outside = [] if trial.encoder in study.keep_heads and study.wants_head(trial.encoder) else ["zero_shot"]
        return [key for key in changed if _concerns(key, trial)] + outside

    refused = [key for trial in (*trials, *curve) if trial.fixes_settings for key in causes(trial)]
    if directory.store.names("prompting"):
        refused += [key for key in changed if not key.startswith(("training.", "intermediates.", "encoders.", ENCODER))]
    if "target.folds" in refused:  # the splits follow from it
        refused = [key for key in refused if key not in ("target.train", "target.dev", "search.max_epochs")]
    if refused:
        of_data = any(key in ("target.train", "target.dev") or key.startswith("intermediates.") for key in refused)
        raise different_study(directory, ", ".join(dict.fromkeys(refused)), old.if_misread * of_data)
    # Where nothing worked, any change is a new attempt, and gets the whole budget.
    afresh = not any(trial.fixes_settings for trial in trials) and (bool(changed) or new.space != old.space)
    obsolete = [t for t in (*trials, *curve) if causes(t) or (afresh and t.size is None and t.failed_without_result)]
    kept = [trial for trial in trials if trial not in obsolete]
    added, searched = len(_starts(new) - _starts(old)), sum(not trial.is_zero_shot for trial in kept)
    manifest = new.replace(
        id=old.id,
        identity=old.identity | {key: value for key, value in new.identity.items() if key != READER},
        encoders={name: each for name, each in old.encoders.items() if ENCODER + name not in changed},
        least_trials=max(searched + added if added else 0, old.least_trials) if searched else 0,
        test_corrections=old.test_corrections,
        test_scorings=old.test_scorings if old.test == new.test else (),
        study_file=file.location,
        cache=old.cache,
        warnings=old.warnings,
    )
    new_test = old is new or old.test != new.test
    return Reconciled(manifest if kept or curve else manifest.replace(encoders={}), kept, obsolete, new_test)


def different_study(directory: StudyDirectory, what: str, more: str = "") -> InputError:
    cache = (directory.manifest().cache if directory.is_study else None) or directory.store.url
    return InputError(
        f"{directory.store.url}: holds a different study: {what} changed. Choose another --out (with --cache "
        f"{cache} it reuses the stages that still apply), or undo the change. Trials, encoders and "
        f"chains may be added.{more}"
    )


def _manifest(study: Study, corpus: Corpus, space: SearchSpace) -> Manifest:
    identity = {
        "target.train": corpus.train.digest,
        "target.dev": corpus.dev_key,
        "the labels' names": corpus.label_names,
        "the version of nlichain's training code": TRAINING_VERSION,
        READER: 2,
        **_settings(study),
        **{f"intermediates.{name}": pairs.digest for name, pairs in corpus.intermediates.items()},
    }
    number, settings = _stored_settings(study)
    return Manifest(
        format=number,
        id=uuid.uuid4().hex,
        name=study.name,
        metric=study.metric,
        labels=corpus.label_names,
        meanings=list(corpus.labels),
        test=corpus.test_key,
        set_aside=corpus.set_aside,
        identity=identity,
        space=space.to_json(),
        settings=settings,
    )


def _stored_settings(study: Study) -> tuple[int, dict[str, Any]]:
    """In the oldest format that can hold them. Its readers refuse a key that they lack, so an unused one goes."""
    settings = study.model_dump(mode="json", include={"name", "seed", "target", "encoders"})
    target = settings["target"]
    for section, key in ((target, "folds"), (target, "where"), (target["columns"], "annotator")):
        if not section[key]:
            del section[key]
    if study.target.limit or not all(isinstance(part, Path) for part in study.target.paths):
        return PLACES_FORMAT, settings
    shaped = any(isinstance(target[split], list | dict) for split in ("train", "dev", "test"))
    if shaped or "where" in target or "annotator" in target["columns"]:
        return ROWS_FORMAT, settings
    return FOLDS_FORMAT if "folds" in target else FORMAT, settings


def _settings(study: Study, defaults: bool = False) -> dict[str, Any]:
    """The keys that decide results. A key's default is also its value in every folder from before it existed."""
    sections: list[tuple[str, BaseModel, set[str]]] = [
        ("", study, {"seed", "metric"}),
        ("target.", study.target, {"folds"}),
        ("training.", study.training, type(study.training).model_fields.keys() - {"intermediate"}),
    ]
    if any(study.all_chains):
        own = study.training.intermediate
        sections.append(("training.intermediate.", own, type(own).model_fields.keys() - {"seeds"}))
    heads = {_head_key(name): False if defaults else keeps for name, keeps in study.keep_heads.items()}
    return heads | {
        prefix + name: field.default if defaults else getattr(section, name)
        for prefix, section, names in sections
        for name, field in type(section).model_fields.items()
        if name in names
    }


def _head_key(encoder: str) -> str:
    return f"encoders.keep_head of {encoder}"


def _changed_encoders(file: StudyFile, known: dict[str, Encoder]) -> list[str]:
    """One from the hub stays at the revision that the study first saw, so only a folder can have been edited."""
    changed = []
    for choice in file.study.encoders:
        if encoder := known.get(choice.name):
            source = Path(file.locate(choice.name))
            edited = source.is_dir() and encoder_key(source, encoder.lowercase, encoder.version) != encoder.key
            stored_headless = encoder.version == 1 and encoder.head != () and file.study.wants_head(choice.name)
            if edited or stored_headless or choice.lowercase not in (None, encoder.lowercase):
                changed.append(choice.name)
    return changed


def _concerns(key: str, trial: Trial) -> bool:
    if key.startswith("training.intermediate."):
        return bool(trial.chain)
    if key.startswith("intermediates."):
        return key.removeprefix("intermediates.") in trial.chain
    own = ENCODER + trial.encoder, _head_key(trial.encoder)
    return key in own or not key.startswith((ENCODER, "encoders."))


def _starts(manifest: Manifest) -> set[tuple[str, str]]:
    return {(encoder, chain) for encoder in manifest.space["encoders"] for chain in manifest.space["chains"]}
