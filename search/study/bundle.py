"""A study's selection as a bundle, to export or to predict with."""

import shlex

from nlichain.ensembling.serving.export import Bundle, EnsembleConfig, Member
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import TRIAL_ID, Manifest, Trial
from nlichain.search.study.selection import SelectionRecord, stored_selection
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.store import Damaged
from nlichain.trainables.stage import encoder_entry, stage_entry


def require_selection(directory: StudyDirectory) -> SelectionRecord:
    if (choice := stored_selection(directory)) is None:
        raise InputError(
            f"{directory.store.url}: has no selection.json. Finish `nlichain run`, or run `nlichain select`."
        )
    return choice


def bundle_of(directory: StudyDirectory, manifest: Manifest, choice: SelectionRecord, trials: list[Trial]) -> Bundle:
    store, by_id = directory.store, {trial.id: trial for trial in trials}
    again = f"`nlichain run STUDY --out {shlex.quote(store.url)}`"
    for name in sorted(choice.ensemble.members.keys() - by_id.keys()):
        if TRIAL_ID.fullmatch(name):
            raise InputError(f"{store.url}/trials/{name}.json: is missing. Run {again} again, which selects anew.")
        raise InputError(
            f"{store.url}: the selection holds {name}, which is no trial of this study and so has no weights here. "
            f"Move predictions/dev/{name}.csv away, and run `nlichain select` again."
        )
    chosen = {name: trial for name, trial in by_id.items() if name in choice.ensemble.members}

    def gone(names: list[str]) -> InputError:
        return InputError(
            f"{store.url}: the weights or the tokenizer of {', '.join(names)} were cleaned away or are damaged. To get "
            f"them back, run {again} again: it keeps this selection and makes just what is missing."
        )

    def files(checkpoint: str) -> dict[str, bytes]:
        trial, key = stages[checkpoint]
        try:
            tokenizer = store.load(encoder_entry(manifest.encoders[trial.encoder].key, "tokenizer"))
            return tokenizer | store.load(stage_entry(key, "weights"))
        except Damaged:
            raise gone([trial.id]) from None

    if lost := [t.id for t in chosen.values() if not all(store.has(stage_entry(key, "weights")) for key in t.keys)]:
        raise gone(lost)
    members, stages = {}, dict[str, tuple[Trial, str]]()
    for name, trial in chosen.items():
        encoder = manifest.encoders[trial.encoder]
        length = min(manifest.identity["training.max_length"], encoder.positions)
        folds = tuple(f"members/{name}/fold-{at}" for at, _ in enumerate(trial.keys, 1) if len(trial.keys) > 1)
        members[name] = Member(trial.strip_deid, length, encoder.tokenizer, folds)
        stages |= {checkpoint: (trial, key) for checkpoint, key in zip(folds or [name], trial.keys, strict=True)}
    target, ensemble = manifest.settings["target"], choice.ensemble
    config = EnsembleConfig(
        labels=manifest.labels,
        meanings=manifest.meanings,
        operator=ensemble.operator,
        picks=list(ensemble.picks),
        temperature=choice.temperature,
        members=members,
        columns={role: name for role, name in target["columns"].items() if name and role != "group"},
        label_meanings=target["labels"],
    )
    return Bundle(config, files)
