"""Whether a study file is the study that a folder holds. A study may grow; it may not change."""

import uuid
from typing import Any

from nlichain.search.config.schema import Study, chain_name
from nlichain.search.data.splits import Corpus
from nlichain.search.storage.directory import Manifest, StudyDirectory
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.stage import TRAINING_VERSION

OURS = ("summary.json", "report.html", "predictions", "trials", "tables", "curve")


def manifest_for(directory: StudyDirectory, study: Study, corpus: Corpus) -> Manifest:
    """The folder's manifest, brought up to this study file. Nothing is written."""
    training = study.training.model_dump(exclude={"intermediate"})
    intermediate = study.training.intermediate.model_dump(exclude={"seeds"})
    identity = {
        "target.train": corpus.train.digest,
        "target.dev": corpus.dev_key,
        "the labels' names": corpus.label_names,
        "seed": study.seed,
        "metric": study.metric,
        "the version of nlichain's training code": TRAINING_VERSION,
        **{f"training.{key}": value for key, value in training.items()},
    }
    if corpus.intermediates:
        identity |= {f"training.intermediate.{key}": value for key, value in intermediate.items()}
        identity |= {f"intermediates.{name}": pairs.digest for name, pairs in corpus.intermediates.items()}
    space = {
        "encoders": [encoder.name for encoder in study.encoders],
        "chains": [chain_name(chain) for chain in study.all_chains],
        "target.strip_deid": study.target.strip_deid,
        "training.intermediate.seeds": list(range(study.training.intermediate.seeds)),
        "search.batch_size": study.search.batch_size,
        "search.learning_rate": study.search.model_dump()["learning_rate"],
    }
    new = Manifest(
        id=uuid.uuid4().hex,
        name=study.name,
        metric=study.metric,
        labels=corpus.label_names,
        meanings=list(corpus.labels),
        test=corpus.test_key,
        identity=identity,
        space=space,
        settings=study.model_dump(mode="json", include={"name", "seed", "target", "encoders"}),
    )
    if not directory.is_study:
        if taken := set(OURS) & set(directory.store.names()):
            raise InputError(
                f"{directory.store.url}: is not a study folder, and its {min(taken)} would be replaced. "
                "Choose another --out."
            )
        return new
    old, trials = directory.manifest(), directory.trials()
    if not trials and not directory.store.names("curve") and not directory.store.names("prompting"):
        return new.replace(id=old.id)
    changed = [key for key, value in identity.items() if old.identity.get(key, value) != value]
    if trials:
        changed += [key for key, value in space.items() if not _holds(value, old.space[key])]
    if changed:
        raise different_study(directory, ", ".join(changed))
    added = len(space["encoders"]) * len(space["chains"]) - len(old.space["encoders"]) * len(old.space["chains"])
    least = len(trials) + added if trials and added else 0
    return new.replace(
        id=old.id,
        identity=old.identity | identity,
        encoders=old.encoders,
        least_trials=max(least, old.least_trials),
    )


def different_study(directory: StudyDirectory, what: str) -> InputError:
    return InputError(
        f"{directory.store.url}: holds a different study: {what} changed. Choose another --out (with --cache "
        f"{directory.store.url} it reuses the stages that still apply), or undo the change. Trials, encoders and "
        "chains may be added."
    )


def _holds(new: Any, old: Any) -> bool:
    """Whether every value that the old dimension allowed is still allowed."""
    if isinstance(new, dict):
        return all(new["low"] <= value <= new["high"] for value in (old.values() if isinstance(old, dict) else old))
    return isinstance(old, list) and set(old) <= set(new)
