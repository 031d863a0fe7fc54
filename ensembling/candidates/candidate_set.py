"""A study's candidates, together with the true labels that score them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Self

import numpy as np

from nlichain.ensembling.candidates.candidate import Candidate, Predictions
from nlichain.ensembling.candidates.kind import Kind
from nlichain.ensembling.candidates.kinds import EXTERNAL, KINDS
from nlichain.ensembling.evaluation.predictions import Pool, has_labels, read_pool
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.trainables.common.split_names import DEV, TEST


def is_selectable(model: Candidate) -> bool:
    """Return whether an ensemble may have this model as a member. A baseline may only if its study kept its files."""
    kind = KINDS[model.kind]
    return kind.selectable and (bool(model.files) or not kind.baseline)


@dataclass(frozen=True)
class CandidateSet:
    """A study's models with their predictions, and the true labels of the splits on which they are scored.

    Attributes:
        candidates: The candidates, by id.
        truth: For each labelled split, the ids, true labels and groups of its pairs, without probabilities.
        seen: For each test pair that `without_seen` removed, its id and its row in the whole test split.
        knows_seen: False if a study has no complete record of the pairs that trained or selected its models.
    """

    candidates: Mapping[str, Candidate]
    truth: Mapping[str, Pool]
    seen: Mapping[str, int] = field(default_factory=dict)
    knows_seen: bool = True

    def __getitem__(self, candidate_id: str) -> Candidate:
        return self.candidates[candidate_id]

    @property
    def reported_split(self) -> str:
        """The name of the split whose scores are reported: test if it is labelled, and otherwise dev."""
        return TEST if TEST in self.truth else DEV

    @property
    def selectable(self) -> list[Candidate]:
        """The candidates that an ensemble may have as members, in the order of their ids.

        A baseline is among them only beside another model, so that a study whose trials all failed has no result.
        """
        candidates = (self.candidates[candidate_id] for candidate_id in sorted(self.candidates))
        models = [model for model in candidates if is_selectable(model) and DEV in model.predictions]
        return [] if all(KINDS[model.kind].baseline for model in models) else models

    def of_kind(self, kind: Kind, split: str = DEV) -> list[Candidate]:
        """Return the candidates of this kind that have predictions on this split."""
        return [model for model in self.candidates.values() if model.kind == kind.name and split in model.predictions]

    def with_candidates(self, candidates: Iterable[Candidate]) -> Self:
        """Return a copy of this set that holds only the given candidates, and the same true labels."""
        return replace(self, candidates={candidate.id: candidate for candidate in candidates})

    def without_seen(self, ids: Collection[str] = ()) -> Self:
        """Return a copy without the test pairs that trained or selected a model: these `ids`, and any that files mark.

        If no pair is left, the copy has no test split.
        """
        if TEST not in self.truth:
            return self
        test = replace(self.truth[TEST], seen=self.truth[TEST].seen.union(ids).intersection(self.truth[TEST].ids))
        if not test.seen:
            return self
        kept = test.unseen_rows()
        candidates = {}
        for name, model in self.candidates.items():
            predictions = dict(model.predictions)
            if TEST in predictions and (on_test := predictions.pop(TEST).on_rows(kept)).probabilities.size:
                predictions[TEST] = on_test
            candidates[name] = replace(model, predictions=predictions)
        truth = {DEV: self.truth[DEV]} | ({TEST: test.take(kept)} if len(kept) else {})
        seen = {pair_id: row for row, pair_id in enumerate(test.ids) if pair_id in test.seen}
        return replace(self, candidates=candidates, truth=truth, seen=seen)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings that say how many test pairs are left out, and that others may have trained a model."""
        unknown = (
            "The folder has no complete record of the pairs that trained its models, so test scores may count some of "
            "them. Run the study again, which records them and trains nothing."
        )
        return self._left_out() + (() if self.knows_seen or TEST not in self.truth else (unknown,))

    def _left_out(self) -> tuple[str, ...]:
        if not self.seen:
            return ()
        n_seen = len(self.seen)
        cause = "also in the data that trained or selected the models"
        if TEST not in self.truth:
            return (f"There is no test score, because all {n_seen:,} test pairs are {cause}. Test on other pairs.",)
        n_pairs = n_seen + len(self.truth[TEST].ids)
        subject = "it is" if n_seen == 1 else "they are"
        return (f"Test scores leave out {n_seen:,} of the {n_pairs:,} test pairs, because {subject} {cause}.",)

    def pool(self, split: str) -> Pool:
        """Return the true labels of a split, with every selectable candidate's probabilities on it."""
        probabilities = {
            model.id: model.predictions[split].probabilities[0]
            for model in self.selectable
            if split in model.predictions
        }
        return replace(self.truth[split], probabilities=probabilities)

    def common_rows(self, candidates: Iterable[Candidate], split: str) -> np.ndarray:
        """Return the rows of a split that all of these candidates predicted, in ascending order."""
        samples = (model.predictions[split].rows for model in candidates)
        all_rows = np.arange(len(self.truth[split].ids))
        return reduce(np.intersect1d, (np.array(rows) for rows in samples if rows is not None), all_rows)

    def scored(self, candidates: Sequence[Candidate], split: str, rows: np.ndarray | None = None) -> Scored:
        """Return the candidates' predicted labels on a split, ready to be scored as repeats of one model.

        Args:
            candidates: One candidate, or several that differ only in their seed.
            split: The name of a labelled split.
            rows: The rows to score, which all of the candidates must have predicted. The default is all such rows.
        """
        rows = self.common_rows(candidates, split) if rows is None else rows
        labels = []
        for predictions in (model.predictions[split] for model in candidates):
            positions = rows if predictions.rows is None else np.searchsorted(predictions.rows, rows)
            labels.append(predictions.labels[:, positions])
        truth = self.truth[split]
        return Scored(truth if len(rows) == len(truth.ids) else truth.take(rows), np.concatenate(labels))


def read_predictions_folder(folder: Path) -> CandidateSet:
    """Read a predictions folder as `read_all_predictions` does, without the test pairs that its files mark as seen."""
    return read_all_predictions(folder).without_seen()


def read_all_predictions(
    folder: Path,
    labels: tuple[str, ...] | None = None,
    leave_out: Collection[str] = (),
    label_files: Mapping[str, Path] | None = None,
) -> CandidateSet:
    """Read a predictions folder. Each model's files become one candidate of the kind `external`.

    Args:
        folder: The folder that holds `dev/`, and optionally `test/`.
        labels: The label names in alphabetical order. By default they are taken from the files' columns.
        leave_out: The names of models whose files are not read.
        label_files: By split, a file to read in place of its `labels.csv`.
    """
    truth: dict[str, Pool] = {}
    predictions: dict[str, dict[str, Predictions]] = {}
    for split in (DEV, TEST):
        label_file = (label_files or {}).get(split, folder / split / "labels.csv")
        if split == DEV or has_labels(label_file):
            pool = read_pool(folder / split, labels, leave_out, label_file)
            labels = pool.labels
            truth[split] = replace(pool, probabilities={}, seen=pool.seen if split == TEST else frozenset())
            for name, probabilities in pool.probabilities.items():
                predictions.setdefault(name, {})[split] = Predictions(probabilities[None])
    candidates = {
        name: Candidate(name, EXTERNAL.name, EXTERNAL.title, predictions=by_split)
        for name, by_split in predictions.items()
    }
    return CandidateSet(candidates, truth)
