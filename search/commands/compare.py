"""`nlichain compare`: test whether model B scores better than model A on the same pairs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nlichain.ensembling.candidates.candidate_set import CandidateSet, is_selectable, read_predictions_folder
from nlichain.ensembling.candidates.kinds import TRIAL
from nlichain.ensembling.evaluation.sides import (
    COMPARE_ON_ONE_FILE,
    Side,
    file_side,
    nothing_unseen,
    paired,
    read_truth,
)
from nlichain.ensembling.evaluation.significance import points, verdict
from nlichain.ensembling.selection.cross_validation import held_out_predictions
from nlichain.ensembling.selection.greedy import Greedy
from nlichain.ensembling.selection.selector import Options, Selection, select
from nlichain.search.commands.steps.conclusions import inputs_again
from nlichain.search.config.schema import chain_name
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.candidates import read_candidates
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs
from nlichain.search.study.revisions import with_selection
from nlichain.search.study.selection import require_selection, selected_again, stored_selection
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.common.split_names import DEV, TEST
from nlichain.trainables.data.formats.sources import DataSource, addresses_in_errors, keep_downloads
from nlichain.trainables.data.reading.columns import Layout

_WHERE = {TEST: "on the test split", "cv": "in cross-validation", "labels": "on these pairs"}  # by basis


@dataclass(frozen=True)
class _Choice:
    """One of the two models to compare, if it comes from a folder.

    It is the folder's selected ensemble or, if `models` has candidate ids, the one of those that is best on dev.
    """

    name: str
    directory: StudyDirectory
    candidates: CandidateSet
    inputs: Inputs | None  # None for a predictions folder
    models: tuple[str, ...] = ()

    @cached_property
    def selection(self) -> Selection:
        if self.inputs is None:
            return select(self.candidates, Options())
        return selected_again(self.directory, self.candidates, require_selection(self.directory))

    @cached_property
    def metric(self) -> Metric:
        """The metric that the folder's ensemble was selected to maximise."""
        if self.inputs is None:
            return "accuracy"
        stored = stored_selection(self.directory)
        return stored.options.metric if stored else self.inputs.manifest.metric

    @property
    def has_test(self) -> bool:
        return TEST in self.candidates.truth if self.models else self.selection.test is not None

    @property
    def is_sample(self) -> bool:
        """Whether this model may have predicted only some pairs of a split, as a prompted model does."""
        return bool(self.models) and not is_selectable(self.candidates[self.models[0]])

    def side(self, basis: str) -> tuple[Side, str]:
        """Return this model's predictions and its description. `basis` is `test` or `cv` (cross-validation)."""
        if not self.models:
            if basis not in self.selection.comparisons:
                raise InputError(
                    f"{self.name} has no test labels, and its selection is not cross-validated. "
                    "Run `nlichain select` on it without --members and --no-cv."
                )
            scored = self.selection.comparisons[basis].second
            ensemble = self.selection.choice.ensemble
            description = f"the {ensemble.operator} of {', '.join(ensemble.members)}"
            return Side(self.name, scored.pool, scored.predictions), description
        description = best = self.models[0]
        if len(self.models) > 1:
            dev = self.candidates.with_candidates(self.candidates[name] for name in self.models).pool(DEV)
            if basis != TEST and dev.groups.max() > 0:
                side = Side(self.name, dev, held_out_predictions(dev, self.metric, ["sum"], [1])[1])
                return side, f"the best of its {len(self.models)} trials, chosen again in each fold"
            best = Greedy(dev.probabilities, dev.gold, self.metric).paths(["sum"], 1)[0].picks[0]
            description = f"{best}, the best of its {len(self.models)} trials on dev"
        split = TEST if basis == TEST else DEV
        if split not in self.candidates[best].predictions:
            raise InputError(f"{self.name}: {best} has no {split} predictions. Name another model.")
        scored = self.candidates.scored([self.candidates[best]], split)
        return Side(self.name, scored.pool, scored.predictions), description


def compare(
    names: Sequence[str],
    study: str | None,
    labels: DataSource | None,
    layout: Layout,
    metric: Metric | None,
    progress: Progress,
) -> dict[str, Any]:
    """Compare two models on the same pairs, and return the figures that `--json` prints. Nothing is written.

    Args:
        names: A and B. Each is a folder, a predictions file, or with `study` a model id, a chain or an encoder.
        study: The study folder in which names are looked up first.
        labels: The file of true labels, for a predictions file.
        layout: The column names and label names with which to read `labels` and a predictions file.
        metric: The metric, or None for the one that the folders' ensembles were selected to maximise.
        progress: Receives warnings about the folders.
    """
    within = _open_folder(study, progress) if study else None
    choices = [_choice(name, within, progress) for name in names]
    folders = [choice for choice in choices if choice]
    if labels and len(folders) == 2:
        raise InputError("--labels applies only to a predictions file, and A and B have their own labels. Remove it.")
    if not labels and not folders:
        raise InputError("Two predictions files need their true labels. Add --labels FILE.")
    metrics = {choice.metric for choice in folders} or {"accuracy"}
    if metric is None and len(metrics) > 1:
        raise InputError(f"{' and '.join(names)} were selected by different metrics. Choose one with --metric.")
    _require_unseen_test_pairs(folders)
    basis = "labels"
    if folders:
        basis = TEST if all(choice.has_test for choice in folders) else "cv"
    sides = {position: choice.side(basis) for position, choice in enumerate(choices) if choice}
    warnings = list(_cautions(folders, basis))
    if len(sides) < 2:
        if labels:
            with addresses_in_errors(labels):
                truth = read_truth(labels, layout)
            keep_downloads(labels)
            source = str(labels)
            warnings += truth.warnings
        else:
            truth = next(iter(sides.values()))[0].pool
            source = f"the {TEST if basis == TEST else DEV} split of {folders[0].name}"
        for position in {0, 1} - sides.keys():
            sides[position] = file_side(Path(names[position]), truth, source, layout), "a predictions file"
    (a, a_model), (b, b_model) = sides[0], sides[1]
    if any(choice.is_sample for choice in folders):
        a, b = _on_shared_pairs(a, b), _on_shared_pairs(b, a)
    summary = _summary((a, a_model), (b, b_model), metric or metrics.pop(), basis)
    if len(folders) == 2:
        _require_same_text(folders[0], folders[1], basis)
    return summary | {"warnings": [*summary["warnings"], *a.warnings, *b.warnings, *warnings]}


def _require_unseen_test_pairs(folders: Sequence[_Choice]) -> None:
    """If every folder has test labels, refuse one whose test pairs were all seen, and do not fall back on dev."""
    if all(TEST in choice.candidates.truth or choice.candidates.seen for choice in folders):
        for choice in folders:
            if TEST not in choice.candidates.truth:
                raise nothing_unseen(len(choice.candidates.seen))


def _on_shared_pairs(side: Side, other: Side) -> Side:
    """Return one model's predictions, `side`, on only the pairs that `other` also predicted.

    If the two share no pair, `side` is returned unchanged.
    """
    rows = np.flatnonzero(np.isin(side.pool.ids, other.pool.ids))
    return side.on_rows(rows) if len(rows) else side


def _summary(a: tuple[Side, str], b: tuple[Side, str], metric: Metric, basis: str) -> dict[str, Any]:
    first, second = (replace(side, name=f"{side.name} (on dev)") if basis == "cv" else side for side, _ in (a, b))
    repeats = [np.atleast_2d(side.predictions) for side in (first, second)]
    if len(repeats[0]) != len(repeats[1]):  # pair every repeat of one side with every repeat of the other
        first = replace(first, predictions=np.repeat(repeats[0], len(repeats[1]), axis=0))
        second = replace(second, predictions=np.tile(repeats[1], (len(repeats[0]), 1)))
    comparison = paired(first, second)
    gain = comparison.gain(metric)
    sentence = verdict(gain, metric, _WHERE[basis], "A", "B")
    if gain.detectable is not None and gain.detectable < 1:
        sentence += (
            f" These pairs give 80% power to detect a true difference of about {points(gain.detectable, metric)}."
        )
    pool = comparison.first.pool
    if pool.seen:
        subject = "1 pair is" if len(pool.seen) == 1 else f"{len(pool.seen):,} pairs are"
        sentence += f" {subject} left out as seen: such pairs trained or selected A or B."
    figures = {}
    for key, (side, model), scored in (("a", a, comparison.first), ("b", b, comparison.second)):
        estimate = scored.estimate(metric)
        interval = estimate.listed_interval
        figures[key] = {"name": side.name, "model": model, "score": estimate.value, "interval": interval}
    return {
        "metric": metric,
        "basis": basis,
        "pairs": len(pool.ids),
        "seen": len(pool.seen),
        "groups": int(pool.groups.max()) + 1,
        **figures,
        "majority_baseline": comparison.first.majority(metric),
        "difference": gain.value,
        "interval": gain.listed_interval,
        "p": gain.p,
        "mcnemar_p": comparison.mcnemar_p,
        "finding": gain.finding,
        "detectable_difference": gain.detectable,
        "sentence": sentence,
        "warnings": [f"intervals are withheld: {gain.withheld}"] if gain.withheld else [],
    }


def _cautions(folders: Sequence[_Choice], basis: str) -> Iterator[str]:
    if basis == "cv":
        if any(choice.has_test for choice in folders):
            yield "one of the two models has no test labels, so both are scored by cross-validation on dev"
        if len(folders) == 1:
            yield (
                "the study has no test labels, so its dev pairs are used. The file must come from a model that was "
                "neither trained nor chosen on them"
            )
        if not all(choice.inputs and choice.inputs.manifest.folds for choice in folders):
            yield "each trial's best epoch was also chosen on dev, so both scores may be optimistically biased"
    if any(len(choice.models) > 1 for choice in folders):
        yield (
            "this compares two models, and ignores the variation between seeds. For a chain against direct training, "
            'the report\'s section "Did transfer help?" includes that variation'
        )


def _require_same_text(a: _Choice, b: _Choice, basis: str) -> None:
    """Refuse two studies whose pairs differ in their text. Ids are often row numbers, so equal ids prove nothing."""
    corpora = [choice.inputs.corpus for choice in (a, b) if choice.inputs and choice.inputs.corpus]
    if len(corpora) < 2:
        return
    first, second = (
        {pair.id: (pair.premise, pair.hypothesis) for pair in split.stripped().pairs}
        for split in (corpus.splits[TEST if basis == TEST else DEV] for corpus in corpora)
    )
    different = [pair_id for pair_id, texts in first.items() if second.get(pair_id, texts) != texts]
    if different:
        raise InputError(
            f"{a.name} and {b.name} were not scored on the same pairs: their ids and labels agree, but their text "
            f"differs for {len(different):,}, such as id {different[0]}. {COMPARE_ON_ONE_FILE}"
        )


def _open_folder(location: str, progress: Progress) -> _Choice:
    directory = StudyDirectory(location)
    if not directory.is_study and Path(directory.store.root, DEV).is_dir():
        return _Choice(location, directory, read_predictions_folder(Path(directory.store.root)), None)
    directory = with_selection(StudyDirectory.existing(location), progress.warn)
    inputs = inputs_again(directory, ReportOptions(), progress)
    for warning in inputs.warnings:
        progress.warn(f"{location}: {warning}")
    candidates = read_candidates(directory, inputs.manifest, inputs.corpus, directory.trials())
    return _Choice(location, directory, candidates, inputs)


def _choice(name: str, within: _Choice | None, progress: Progress) -> _Choice | None:
    """Return the model that `name` stands for in the study `within`, or else the folder at that path.

    Return None if `name` is a predictions file.
    """
    names = _names_in(within.candidates) if within else {}
    as_chain = chain_name(tuple(re.split(r"\s*(?:,|->|→|>|\+)\s*", name.strip())))
    meanings = names.get(name) or names.get(as_chain) or {}
    if len(set(meanings.values())) > 1:
        raise InputError(f"{name} is the name of {' and of '.join(meanings)}. Give the id of a trial instead.")
    if within and meanings:
        return replace(within, name=name, models=next(iter(meanings.values())))
    if name.startswith("s3://") or Path(name).expanduser().is_dir():
        return _open_folder(name, progress)
    if Path(name).exists():
        return None
    if within is None:
        raise InputError(f"{name}: no such file or folder. For a trial, a chain or an encoder, add --in STUDY.")
    status = next((trial.status for trial in within.directory.trials() if trial.id == name), None)
    fault = f"is {status}, so it has no predictions" if status else "is not a file, a model, a chain or an encoder"
    nearest = "".join(f" The nearest name is '{other}'." for other in get_close_matches(name, names, 1, 0))
    raise InputError(f"{name} {fault} in {within.name}.{nearest}")


def _names_in(candidates: CandidateSet) -> dict[str, dict[str, tuple[str, ...]]]:
    """Return the candidate ids that each name in a study stands for, by what it names: a model, a chain or an encoder.

    An example is `{"snli": {"a chain": ("t001", "t004")}}`.
    """
    names: dict[str, dict[str, tuple[str, ...]]] = {name: {"a model": (name,)} for name in candidates.candidates}
    for model in candidates.of_kind(TRIAL):
        chain = chain_name(model.fine_tuning.chain if model.fine_tuning else ())
        encoder = f"the encoder {model.source}"
        for name, meaning in sorted({(chain, "a chain"), (model.source, encoder), (Path(model.source).name, encoder)}):
            meanings = names.setdefault(name, {})
            meanings[meaning] = (*meanings.get(meaning, ()), model.id)
    return names
