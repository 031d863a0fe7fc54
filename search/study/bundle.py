"""Gathers the files of a study's selected candidates, to export them or to predict with them."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from nlichain.ensembling.candidates.candidate import Candidate
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.selection.operators import Ensemble
from nlichain.ensembling.serving.export import Bundle, EnsembleConfig, Member
from nlichain.ensembling.serving.scoring import with_test_score
from nlichain.search.study.candidates import read_candidates, stored_candidates, trial_candidate
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs, read_seen
from nlichain.search.study.records import TRIAL_ID, Manifest
from nlichain.search.study.selection import stored_selection
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.split_names import TEST
from nlichain.trainables.common.store import Damaged


def _run_command(directory: StudyDirectory) -> str:
    return f"`nlichain run STUDY --out {shlex.quote(directory.store.url)}`"


def members_of(directory: StudyDirectory, manifest: Manifest, ensemble: Ensemble) -> list[Candidate]:
    """Return the candidates that are members of an ensemble. Their predictions files are not read.

    Raises:
        InputError: A member has no record, or is another tool's model.
    """
    members = [trial_candidate(trial, manifest) for trial in directory.trials() if trial.id in ensemble.members]
    if len(members) < len(ensemble.members):
        members += [model for model in stored_candidates(directory, manifest) if model.id in ensemble.members]
    url = directory.store.url
    for name in sorted(ensemble.members.keys() - {member.id for member in members}):
        if TRIAL_ID.fullmatch(name):
            raise InputError(f"{url}/trials/{name}.json is missing. Run {_run_command(directory)} to select again.")
        raise InputError(
            f"{url}: the selection includes {name}, which this study did not train and has no weights for. "
            f"Move predictions/dev/{name}.csv away, and run `nlichain select` again."
        )
    return members


def stored_test_predictions(
    directory: StudyDirectory, manifest: Manifest, ensemble: Ensemble, corpus: Corpus | None = None
) -> Scored | None:
    """Return an ensemble's stored predictions on the test split, or None if they or the test labels cannot be read.

    The true labels are those of `corpus` if it is given, and otherwise the stored ones.
    """
    with suppress(InputError):
        candidates = read_candidates(directory, manifest, corpus, directory.trials())
        if TEST in candidates.truth:
            pool = candidates.pool(TEST)
            if ensemble.members.keys() <= pool.probabilities.keys():
                return Scored(pool, ensemble.predict(pool.probabilities))
    return None


def with_current_test_score(bundle: Bundle, directory: StudyDirectory, inputs: Inputs) -> Bundle:
    """Return a study's bundle with its test score on the labels that its files hold now, which may have been corrected.

    The score is unchanged if the files cannot be read, or if the folder's selection is no longer this bundle.
    """
    config = bundle.config
    selection = stored_selection(directory) if inputs.corpus else None
    ensemble = Ensemble(config.operator, tuple(config.picks))
    if selection is None or (selection.ensemble, selection.temperature) != (ensemble, config.temperature):
        return bundle
    test = stored_test_predictions(directory, inputs.manifest, ensemble, inputs.corpus)
    return with_test_score(bundle, test, selection.options.metric)


def bundle_of(
    directory: StudyDirectory, manifest: Manifest, members: Sequence[Candidate], ensemble: Ensemble, temperature: float
) -> Bundle:
    """Return an ensemble of these members, ready to export or to predict with. Its files stay in the study's store.

    `temperature` is the ensemble's calibration temperature.
    """
    store = directory.store

    def files_lost(names: list[str]) -> InputError:
        return InputError(
            f"{store.url}: the weights or the tokenizer of {', '.join(names)} were removed by `clean` or are damaged. "
            f"Run {_run_command(directory)} again: it keeps this selection, and restores only what is missing."
        )

    lost = [model.id for model in members if not all(store.has(entry) for fold in model.files for entry in fold)]
    if lost:
        raise files_lost(lost)
    exported: dict[str, Member] = {}
    entries: dict[str, tuple[str, Sequence[str]]] = {}  # by folder in the export: the member, and its store entries
    for model in members:
        if KINDS[model.kind].load is None or model.preprocessing is None:
            raise InputError(f"{store.url}: the member {model.id} cannot be exported. Select an ensemble without it.")
        folders = [f"members/{model.id}"]
        if len(model.files) > 1:
            folders = [f"members/{model.id}/fold-{number}" for number in range(1, len(model.files) + 1)]
        exported[model.id] = Member(model.kind, model.preprocessing, tuple(folders))
        entries |= {folder: (model.id, fold) for folder, fold in zip(folders, model.files, strict=True)}

    def read_files(folder: str) -> dict[str, bytes]:
        member, fold = entries[folder]
        try:
            return {name: data for entry in fold for name, data in store.load(entry).items()}
        except Damaged:
            raise files_lost([member]) from None

    target = manifest.settings["target"]
    config = EnsembleConfig(
        labels=manifest.label_values or manifest.labels,
        meanings=manifest.meanings,
        operator=ensemble.operator,
        picks=list(ensemble.picks),
        temperature=temperature,
        members=exported,
        columns={role: name for role, name in target["columns"].items() if name},
        label_meanings=target["labels"],
    )
    seen = read_seen(directory)
    return Bundle(config, read_files, seen.fingerprints if seen else None)
