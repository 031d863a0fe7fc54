"""Reads and writes a study's candidates, which are its finished models together with their predictions.

A trial or a zero-shot model is described by its training record, and has its probabilities in the public predictions
folder, where other tools may add theirs. A candidate of any other kind is one file in `candidates/`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nlichain.ensembling.candidates.candidate import Candidate, Cost, FineTuning
from nlichain.ensembling.candidates.candidate_set import CandidateSet, read_all_predictions
from nlichain.ensembling.candidates.kind import Kind
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.predictions import labels_csv, models_with_files, predicted, predictions_file
from nlichain.search.study.records import Manifest, Stored, Trial
from nlichain.search.study.seen import stored_seen
from nlichain.trainables.common.drafts import scratch_folder
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.split_names import DEV, TEST, TRAIN
from nlichain.trainables.migrations.studies import STUDY_FORMAT
from nlichain.trainables.stage import encoder_entry, stage_entry

CANDIDATES = "candidates"
_REMEDY = "Delete it, and repeat the command that made it: `nlichain run`, `prompt` or `curve`."


class CandidateFile(Stored):
    """candidates/<id>.json: one candidate, with the hashes of the splits that it was made from."""

    format: int = STUDY_FORMAT
    split_keys: dict[str, str | None]
    candidate: Candidate


def trial_candidate(trial: Trial, manifest: Manifest) -> Candidate:
    """Return the candidate that a training record describes, without its predictions."""
    encoder = manifest.encoders[trial.encoder]
    outcome = trial.outcome
    fine_tuning = FineTuning(trial.chain, trial.params, trial.prefix_seed, trial.cut_to, trial.size)
    return Candidate(
        id=trial.id,
        kind=trial.kind,
        source=trial.encoder,
        preprocessing=replace(manifest.preprocessing, strip_deid=trial.strip_deid).for_encoder(encoder.positions),
        fine_tuning=None if trial.is_zero_shot else fine_tuning,
        files=tuple((encoder_entry(encoder.key, "tokenizer"), stage_entry(key, "weights")) for key in trial.keys),
        cost=Cost(sum(epoch.seconds for epoch in outcome.epochs), outcome.seconds_per_pair),
    )


def stored_ids(directory: StudyDirectory, kind: Kind) -> list[str]:
    """Return the ids of the candidates of this kind that have a file in `candidates/`."""
    return [Path(name).stem for name in directory.names(CANDIDATES, rf"{kind.letter}\d+")]


def store_candidates(
    directory: StudyDirectory, manifest: Manifest, kind: Kind, candidates: Sequence[Candidate]
) -> None:
    """Store candidates of one kind, such as prompted models, and delete the folder's other candidates of that kind."""
    for candidate in candidates:
        record = CandidateFile(split_keys=manifest.split_keys, candidate=candidate)
        directory.write(f"{CANDIDATES}/{candidate.id}.json", record, indent=None)
    for obsolete in set(stored_ids(directory, kind)) - {candidate.id for candidate in candidates}:
        directory.delete(f"{CANDIDATES}/{obsolete}.json")


def stored_candidates(directory: StudyDirectory, manifest: Manifest) -> list[Candidate]:
    """Return the candidates in `candidates/`, with their predictions on the splits that have not changed since."""
    candidates = []
    for name in directory.names(CANDIDATES, r"[a-z]\d+"):
        record = directory.read(CandidateFile, name, _REMEDY)
        if record is None or record.split_keys.get(TRAIN) != manifest.split_keys[TRAIN]:
            continue
        if record.candidate.kind not in KINDS:
            raise InputError(
                f"{directory.store.url}/{name} holds a model of the kind '{record.candidate.kind}', which this version "
                "of nlichain does not have. Upgrade nlichain, or delete that file."
            )
        current = {
            split: predictions
            for split, predictions in record.candidate.predictions.items()
            if record.split_keys.get(split) == manifest.split_keys.get(split)
        }
        candidates.append(replace(record.candidate, predictions=current))
    return candidates


def read_candidates(
    directory: StudyDirectory,
    manifest: Manifest,
    corpus: Corpus | None,
    trials: Sequence[Trial],
    unstored: Sequence[Candidate] = (),
) -> CandidateSet:
    """Return every candidate of a study, with its predictions. Test pairs that a model has seen are left out.

    Args:
        directory: The study's folder.
        manifest: The study's stored settings.
        corpus: The study's pairs, or None. If given, their labels score the candidates in place of the stored labels.
        trials: The search's records. Those that have completed training become candidates.
        unstored: Further candidates, which replace any stored ones with the same ids.
    """
    done = {trial.id: trial for trial in trials if trial.outcome.done}
    unfinished = (predicted(directory, DEV) | predicted(directory, TEST)) - done.keys()
    with_files = models_with_files(directory, DEV) - unfinished
    if done and not with_files:
        raise InputError(f"{directory.store.url}/predictions/dev has no file of any trial. {directory.run_again}")
    stored = [*stored_candidates(directory, manifest), *unstored]
    if not (with_files or stored):
        return CandidateSet({}, {})
    from_files = _read_files(directory, manifest, corpus, unfinished)
    candidates = [
        replace(trial_candidate(done[name], manifest), predictions=external.predictions) if name in done else external
        for name, external in from_files.candidates.items()
    ]
    for candidate in stored:
        if candidate.id in with_files:
            raise InputError(
                f"{directory.store.url}/predictions/dev/{candidate.id}.csv has the name of one of the study's own "
                "models. Rename the file."
            )
        _require_rows(directory, candidate, from_files.truth)
    truth = dict(from_files.truth)
    if missing := sorted(done.keys() - with_files):
        warning = (
            f"{', '.join(missing)}: skipped, because the file in predictions/dev is missing. {directory.run_again}"
        )
        truth[DEV] = replace(truth[DEV], warnings=(*truth[DEV].warnings, warning.removesuffix(".")))
    seen = corpus.seen if corpus else stored_seen(directory)  # a labels.csv that the user supplied marks no pair
    if seen and DEV in truth:
        truth[DEV] = replace(truth[DEV], seen=frozenset(seen.dev_ids))
    by_id = {candidate.id: candidate for candidate in (*candidates, *stored)}
    everything = CandidateSet(by_id, truth, knows_seen=bool(seen and seen.is_complete))
    return everything.without_seen(seen.test_ids if seen else ())


def _read_files(
    directory: StudyDirectory, manifest: Manifest, corpus: Corpus | None, leave_out: set[str]
) -> CandidateSet:
    with directory.predictions() as folder, scratch_folder() as scratch:
        label_files = {}
        for split, data in (labels_csv(corpus) if corpus else {}).items():
            label_files[split] = Path(scratch, split, "labels.csv")
            label_files[split].parent.mkdir()
            label_files[split].write_bytes(data)
        try:
            return read_all_predictions(folder, tuple(sorted(manifest.labels)), leave_out, label_files)
        except InputError as error:
            message = str(error).replace(str(folder), f"{directory.store.url}/predictions")
            raise InputError(f"{message} If nlichain wrote that file, {directory.run_again}") from None


def _require_rows(directory: StudyDirectory, candidate: Candidate, truth: Mapping[str, Pool]) -> None:
    """Refuse a stored labels.csv that has fewer rows than a candidate has predictions for."""
    for split in candidate.predictions.keys() & truth.keys():
        predictions = candidate.predictions[split]
        n_rows = predictions.rows[-1] + 1 if predictions.rows else predictions.probabilities.shape[1]
        if n_rows > len(truth[split].ids):
            raise directory.damaged(predictions_file(split, "labels"), directory.run_again)
