"""Upgrades a study folder from formats 1 to 4, which differ only in the keys that study.json may have."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from typing import Any

from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.store import Store

STUDY_FORMAT = 5
Json = dict[str, Any]
Changes = dict[str, bytes | None]  # by file, in the order to apply them: its new content, or None to remove it

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)
_SEARCHABLE = (
    *("learning_rate", "batch_size", "max_epochs", "weight_decay", "layer_decay", "class_weights", "frozen_layers"),
)
_PACKED_ON_CPU_ONLY = ("deberta-v2", "modernbert", "xlm-roberta")
# A manifest without this key comes from a release that read each of the spellings below as a class of its own.
_READER_KEY = "the version of nlichain's reader"
_OWN_CLASSES = [
    *("e", "n", "c", "entail", "nei", "noinfo", "notenoughinfo", "not_enough_information", "notmentioned"),
    *("not_mentioned", "contradictory", "contradict", "contradicted", "not_entails", "not_entail", "notentailment"),
    *("nonentailment", "na", "n/a", "n.a", "<na>", "nan", "null", "(null)", "none", "\\n", "?", "__", "–", "—"),
    *("#n/a", "#na", "#nv", "#value!", "#ref!", "#name?", "#div/0!", "#num!", "#null!"),
]
_MISREAD_HINT = (
    " If the file has not changed, the release that began this study misread it (see nlichain's CHANGELOG.md), and "
    "you need a new --out."
)


def study_changes(store: Store) -> Changes:
    """Return the changes that bring a study folder to the newest format. Nothing is written.

    study.json changes last, and a file is removed only after what replaces it is written. So an upgrade that is killed
    at any point is completed by the next one. A damaged record is left for its reader to report.
    """
    data = store.read("study.json")
    if data is None:
        return _encoded(dict(_records(store)))
    try:
        old = json.loads(data)
        if old["format"] >= STUDY_FORMAT:
            return {}
        manifest = _manifest(old, store)
        splits = {"format": STUDY_FORMAT, "fractions": _test_fraction(old)}
    except _UNREADABLE:
        return {}
    records = dict(_records(store))
    return _encoded(records | dict(_candidates(store, manifest)) | {"splits.json": splits, "study.json": manifest})


def apply_changes(store: Store, changes: Changes) -> None:
    for name, data in changes.items():
        if data is None:
            store.remove(name)
        else:
            store.write(name, data)


def _encoded(changes: dict[str, Any]) -> Changes:
    return {name: None if value is None else json.dumps(value).encode() for name, value in changes.items()}


def _manifest(old: Json, store: Store) -> Json:
    defaults = json.loads(files(__package__).joinpath("defaults-0.1.json").read_bytes())
    identity = _identity_defaults(defaults["study"], old["space"]["encoders"]) | old["identity"]
    settings = old["settings"]
    target = {"stratify": False} | settings["target"]
    encoders = [encoder | {"keep_head": encoder.get("keep_head") or False} for encoder in settings["encoders"]]
    manifest = {key: value for key, value in old.items() if key != "set_aside"} | {
        "format": STUDY_FORMAT,
        "defaults": defaults,
        "identity": identity,
        "settings": settings | {"target": target, "encoders": encoders},
        "preprocessing": {"strip_deid": target["strip_deid"][0], "max_length": identity["training.max_length"]},
        "encoders": {name: _encoder(encoder) for name, encoder in old["encoders"].items()},
    }
    if identity.pop(_READER_KEY, None) is None:
        study_file = old.get("study_file") or "STUDY"  # that release did not record it, and took no dict
        manifest |= {"own_classes": _OWN_CLASSES, "changed_data_hint": _MISREAD_HINT, "study_file": study_file}
    if old.get("test_scorings") is None:
        manifest["test_scorings"] = _last_scoring(store)
    return manifest


def _identity_defaults(study: Json, encoders: list[str]) -> Json:
    """Return the value that each setting had in the releases which did not yet record it."""
    training = dict(study["training"])
    training |= {f"intermediate.{key}": value for key, value in training.pop("intermediate").items() if key != "seeds"}
    return {
        "target.folds": None,
        **{f"training.{key}": value for key, value in training.items()},
        **{f"encoders.keep_head of {name}": False for name in encoders},
    }


def _encoder(old: Json) -> Json:
    """Return an encoder's record. Its trials' seeds hashed its name as typed, and must go on doing so."""
    return old | {"seed_name": old["name"], "packed_on_cpu": old["tunable"] or old["family"] in _PACKED_ON_CPU_ONLY}


def _last_scoring(store: Store) -> list[Json]:
    """Return the selection in summary.json, as the only one that is known to have been scored on test."""
    with suppress(*_UNREADABLE):
        ensemble = json.loads(store.read("summary.json") or b"")["ensemble"]
        key = digest([ensemble["operator"], ensemble["members"]])
        return [{"key": key, "accuracy": float(ensemble["test_accuracy"])}]
    return []


def _test_fraction(old: Json) -> dict[str, float]:
    """Return the share of the training file that is or was the test split. The next run assigns the pairs again."""
    if old.get("set_aside"):
        return {"unused": old["set_aside"]}
    test = old["settings"]["target"].get("test")
    return {"test": test} if isinstance(test, float) else {}


def _records(store: Store) -> Iterator[tuple[str, Json]]:
    """Yield each record of a trial or an intermediate stage that is not yet upgraded, in the newest format."""
    for folder in ("trials", "curve", "prefixes"):
        for name in store.names(folder):
            if re.fullmatch(r"([tcz]\d{3,}|[0-9a-f]+)\.json", name):
                with suppress(*_UNREADABLE):
                    old = json.loads(store.read(f"{folder}/{name}") or b"")
                    if "params" not in old:
                        yield f"{folder}/{name}", _record(old)


def _record(old: Json) -> Json:
    """Return a record with its kind, its hyperparameters under `params`, and a list of stages even if it has one."""
    record = {key: value for key, value in old.items() if key not in (*_SEARCHABLE, "stage", "outcome")}
    record["params"] = {name: old[name] for name in _SEARCHABLE if name in old}
    record["stages"] = old.get("stages") or [{"key": old["stage"], "outcome": old["outcome"]}]
    if "id" in old:
        record["kind"] = {"t": "trial", "z": "zero_shot", "c": "curve"}[old["id"][0]]
    return record


def _candidates(store: Store, manifest: Json) -> Iterator[tuple[str, Json | None]]:
    """Yield a file for each model that `curve` and `prompt` scored, and then the removal of their results files."""
    identity, labels = manifest["identity"], manifest["labels"]
    has_prompted = store.read("prompting/results.json") is not None

    def predictions(guesses: list[list[int]], rows: list[int]) -> Json:
        # A guess was an index into the labels in the models' order, or -1 for none.
        one_hot = {index: [int(name == label) for name in sorted(labels)] for index, label in enumerate(labels)}
        one_hot[-1] = [0] * len(labels)
        return {"probabilities": [[one_hot[guess] for guess in repeat] for repeat in guesses], "rows": rows}

    def curve_candidates(results: Json) -> Iterator[Json]:
        split = results["split"]
        for name, guesses in results["guesses"].items():
            data = store.read(f"curve/{name}.json")
            if data is None:
                continue
            trial = json.loads(data)
            trial = trial if "params" in trial else _record(trial)
            outcome = trial["stages"][0]["outcome"]
            # The curve was scored on the prompted models' sample of rows, or without those on its own sample.
            rows = [row for row, guess in enumerate(guesses) if guess >= 0] if has_prompted else results["rows"][split]
            yield {
                "id": name,
                "kind": "curve",
                "source": trial["encoder"],
                "fine_tuning": {key: trial[key] for key in ("chain", "params", "size")},
                "cost": {
                    "training_seconds": sum(epoch["seconds"] for epoch in outcome["epochs"]),
                    "seconds_per_pair": outcome["seconds_per_pair"],
                },
                "predictions": {split: predictions([[guesses[row] for row in rows]], rows)},
            }

    def prompted_candidates(results: Json) -> Iterator[Json]:
        for number, variant in enumerate(results["variants"]):
            by_split = {}
            for split, usage in variant["splits"].items():
                by_split[split] = predictions(usage.pop("guesses"), results["rows"][split]) | {"usage": usage}
            yield {
                "id": f"p{number:03d}",
                "kind": "prompted",
                "source": variant["model"],
                "settings": {key: variant[key] for key in ("shots", "chain_of_thought", "aligned_answers", "adapted")},
                "predictions": by_split,
            }

    # The curve comes first, since its rows depend on whether the other file exists.
    for name, convert in (("curve-results.json", curve_candidates), ("prompting/results.json", prompted_candidates)):
        data = store.read(name)
        if data is None:
            continue
        try:
            results = json.loads(data)
            split_keys = {"train": identity["target.train"], "dev": identity["target.dev"], "test": results["test"]}
            candidates = list(convert(results))
        except _UNREADABLE:
            raise InputError(
                f"{store.url}/{name}, or a record that it names, is damaged. Delete that file: `nlichain curve` and "
                "`nlichain prompt` compute their results again from what is stored."
            ) from None
        for candidate in candidates:
            record = {"format": STUDY_FORMAT, "split_keys": split_keys, "candidate": candidate}
            yield f"candidates/{candidate['id']}.json", record
        yield name, None
