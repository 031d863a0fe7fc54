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
_SPLITS = "splits.json"
_CURVE_RESULTS = "curve-results.json"
_PROMPT_RESULTS = "prompting/results.json"
_NO_GUESS = -1  # a reply that named no label, or a pair that was not predicted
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
_MISREAD_HINT = " If the file has not changed, the release that began this study misread it (see CHANGELOG.md)."


def study_changes(store: Store) -> Changes:
    """Return the changes that bring a study folder to the newest format. Nothing is written.

    study.json changes last, and a file is removed only after what replaces it is written. So an upgrade that is killed
    at any point is completed by the next one. A damaged record is left for its reader to report.
    """
    data = store.read("study.json")
    if data is None:
        records = dict(_records(store))
        if records and store.read(_SPLITS) is None:  # it says by which method the pairs are split again
            records = {_SPLITS: {"format": STUDY_FORMAT, "fractions": {}}} | records
        return _encoded(records)
    try:
        old = json.loads(data)
        if old["format"] >= STUDY_FORMAT:
            return {}
        manifest = _manifest(old, store)
        splits = {"format": STUDY_FORMAT, "fractions": manifest["fractions"]}
    except _UNREADABLE:
        return {}
    records = dict(_records(store))
    candidates = dict(_candidate_changes(store, manifest))
    return _encoded(records | candidates | {_SPLITS: splits, "study.json": manifest})


def apply_changes(store: Store, changes: Changes) -> None:
    """Write and remove the files that `study_changes` returned. The caller must hold the folder's lease.

    Raises:
        InputError: The user has a file named splits.json in the folder. Nothing has been changed.
    """
    existing = store.read(_SPLITS) if _SPLITS in changes else None
    if existing is not None and not re.match(rb'{"format": ?\d+, ?"fractions":', existing):
        raise InputError(
            f"{store.url}/{_SPLITS} is not a file of nlichain's, but this version needs that name in a study folder. "
            "Rename the file, and run the same command again."
        )
    for name, data in changes.items():
        if data is None:
            store.remove(name)
        else:
            store.write(name, data)


def with_memory_failure_retried(record: Any) -> Any:
    """Mark a training record for a retry if it ran out of memory in a release that ignored who held the memory."""
    if isinstance(record, dict) and "ran out of memory, even one pair at a time" in str(record.get("reason")):
        return record | {"retry": True}
    return record


def _encoded(changes: dict[str, Any]) -> Changes:
    return {name: None if value is None else json.dumps(value).encode() for name, value in changes.items()}


def _manifest(old: Json, store: Store) -> Json:
    """Return study.json in the newest format, with the defaults of version 0.1 so that the study resumes with them."""
    defaults = json.loads(files(__package__).joinpath("defaults-0.1.json").read_bytes())
    identity = _identity_defaults(defaults["study"], old["space"]["encoders"]) | old["identity"]
    settings = old["settings"]
    target = {"stratify": False} | settings["target"]
    encoders = [encoder | {"keep_head": encoder.get("keep_head") or False} for encoder in settings["encoders"]]
    manifest = {key: value for key, value in old.items() if key != "set_aside"} | {
        "format": STUDY_FORMAT,
        "defaults": defaults,
        "changed_data_hint": _MISREAD_HINT,
        "fractions": _test_fraction(old),
        "identity": identity,
        "settings": settings | {"target": target, "encoders": encoders},
        "preprocessing": {"strip_deid": target["strip_deid"][0], "max_length": identity["training.max_length"]},
        "encoders": {name: _encoder(encoder) for name, encoder in old["encoders"].items()},
    }
    if identity.pop(_READER_KEY, None) is None:
        study_file = old.get("study_file") or "STUDY"  # that release did not record it, and took no dict
        manifest |= {"own_classes": _OWN_CLASSES, "study_file": study_file}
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
    # The first release recorded no `version`, and trained these families with the stock step on every device.
    packed_on_cpu_only = "version" in old and old["family"] in _PACKED_ON_CPU_ONLY
    return old | {"seed_name": old["name"], "packed_on_cpu": old["tunable"] or packed_on_cpu_only}


def _last_scoring(store: Store) -> list[Json]:
    """Return a list with the hash and test accuracy of the ensemble in summary.json, or [] if it has none.

    That is the only ensemble that is known to have been scored on the test split.
    """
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


def _candidate_changes(store: Store, manifest: Json) -> Iterator[tuple[str, Json | None]]:
    """Yield a file for each model that `curve` and `prompt` scored, and then the removal of their results files."""
    identity = manifest["identity"]
    # The curve comes first, because converting it reads the prompted models' results.
    for name, convert in ((_CURVE_RESULTS, _curve_candidates), (_PROMPT_RESULTS, _prompted_candidates)):
        data = store.read(name)
        if data is None:
            continue
        try:
            results = json.loads(data)
            split_keys = {"train": identity["target.train"], "dev": identity["target.dev"], "test": results["test"]}
            candidates = list(convert(store, results, manifest["labels"]))
        except _UNREADABLE:
            raise _damaged(store, name) from None
        for candidate in candidates:
            record = {"format": STUDY_FORMAT, "split_keys": split_keys, "candidate": candidate}
            yield f"candidates/{candidate['id']}.json", record
        yield name, None


def _curve_candidates(store: Store, results: Json, labels: list[str]) -> Iterator[Json]:
    split = results["split"]
    has_prompted = False
    with suppress(*_UNREADABLE):
        prompted = json.loads(store.read(_PROMPT_RESULTS) or b"")
        has_prompted = (prompted["test"], prompted["split"]) == (results["test"], split)
    for name, guesses in results["guesses"].items():
        data = store.read(f"curve/{name}.json")
        if data is None:
            continue
        try:
            trial = json.loads(data)
            if "params" not in trial:
                trial = _record(trial)
        except _UNREADABLE:
            raise _damaged(store, f"curve/{name}.json") from None
        outcome = trial["stages"][0]["outcome"]
        rows = results["rows"][split]
        if has_prompted:  # the curve was then scored on their sample, which may differ from its own
            rows = [row for row, guess in enumerate(guesses) if guess != _NO_GUESS]
        yield {
            "id": name,
            "kind": "curve",
            "source": trial["encoder"],
            "fine_tuning": {key: trial[key] for key in ("chain", "params", "size")},
            "cost": {
                "training_seconds": sum(epoch["seconds"] for epoch in outcome["epochs"]),
                "seconds_per_pair": outcome["seconds_per_pair"],
            },
            "predictions": {split: _predictions([[guesses[row] for row in rows]], rows, labels)},
        }


def _prompted_candidates(store: Store, results: Json, labels: list[str]) -> Iterator[Json]:
    for number, variant in enumerate(results["variants"]):
        by_split = {}
        for split, usage in variant["splits"].items():
            guesses = usage.pop("guesses")
            by_split[split] = _predictions(guesses, results["rows"][split], labels) | {"usage": usage}
        yield {
            "id": f"p{number:03d}",
            "kind": "prompted",
            "source": variant["model"],
            "settings": {key: variant[key] for key in ("shots", "chain_of_thought", "aligned_answers", "adapted")},
            "predictions": by_split,
        }


def _predictions(guesses: list[list[int]], rows: list[int], labels: list[str]) -> Json:
    """Convert `guesses` [repeats, pairs], which index `labels`, to one-hot rows in alphabetical label order."""
    one_hot = {index: [int(name == label) for name in sorted(labels)] for index, label in enumerate(labels)}
    one_hot[_NO_GUESS] = [0] * len(labels)
    return {"probabilities": [[one_hot[guess] for guess in repeat] for repeat in guesses], "rows": rows}


def _damaged(store: Store, name: str) -> InputError:
    command = "prompt" if name == _PROMPT_RESULTS else "curve"
    return InputError(
        f"{store.url}/{name} is damaged. Restore it from a copy, or delete it and run `nlichain {command}` again."
    )
