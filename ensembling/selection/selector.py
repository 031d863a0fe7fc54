"""Selects an ensemble on the dev split, cross-validates that selection, and then scores it on the test split."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from nlichain.ensembling.candidates.candidate_set import CandidateSet, is_selectable, read_predictions_folder
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.evaluation.significance import Comparison, Finding, compare, verdict
from nlichain.ensembling.selection import cautions
from nlichain.ensembling.selection.calibration import fit_temperature
from nlichain.ensembling.selection.cross_validation import held_out_predictions
from nlichain.ensembling.selection.greedy import Greedy, GreedyPath, winner
from nlichain.ensembling.selection.operators import OPERATORS, Ensemble, Operator, log_probabilities
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import METRIC_NAMES, Metric
from nlichain.trainables.common.split_names import DEV, SCORED, TEST

CV = "cv"  # stands in place of a split's name for the cross-validated selection on dev
FRONTIER = (1, 2, 3, 5, 10)  # the limits on members for which the report shows score against cost


@dataclass(frozen=True)
class Options:
    """The settings for selecting an ensemble, which are the flags of `nlichain select`.

    Attributes:
        metric: The score to maximise.
        cv: Whether to cross-validate the selection.
        max_members: The largest number of distinct members, or None for no limit.
        members: The ids of a fixed ensemble to score instead of selecting one. A repeated id gets more weight.
        operator: A fixed operator, or None to select one.
    """

    metric: Metric = "accuracy"
    cv: bool = True
    max_members: int | None = None
    members: tuple[str, ...] = ()
    operator: Operator | None = None

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The metrics to report: accuracy, followed by the metric that is maximised if that is another one."""
        return ("accuracy",) if self.metric == "accuracy" else ("accuracy", self.metric)


@dataclass(frozen=True)
class Choice:
    """The best single model, the ensemble and the temperature that were chosen, using only the dev split.

    Attributes:
        single: The id of the best single model.
        ensemble: The selected ensemble.
        temperature: The temperature that calibrates the ensemble's confidences.
        paths: The rounds of greedy selection under each operator.
        pool: The ids of all the models that could be selected.
    """

    single: str
    ensemble: Ensemble
    temperature: float
    paths: tuple[GreedyPath, ...]
    pool: tuple[str, ...]

    def compare_on(self, pool: Pool) -> Comparison:
        """Compare the best single model (first) with the ensemble (second), on the split that `pool` holds."""
        return compare(pool, pool.probabilities[self.single].argmax(1), self.ensemble.predict(pool.probabilities))


@dataclass(frozen=True)
class FrontierPoint:
    """The best ensemble with at most `limit` members, with its dev score and its cross-validated score."""

    limit: int | None
    ensemble: Ensemble
    dev: float
    cv: float | None


@dataclass(frozen=True)
class Selection:
    """A selected ensemble with its scores.

    Attributes:
        options: The settings with which it was selected.
        choice: The selected models.
        dev: The dev split, with every selectable model's probabilities.
        test: The same for the test split, or None if the ensemble was not scored on it.
        comparisons: The best single model against the ensemble, under `dev`, and if available under `cv` and `test`.
        frontier: The best ensembles under several limits on the number of members.
        warnings: The reasons to distrust the scores or the confidences.
        seen: The number of test pairs that are left out, because they trained or selected a model.
    """

    options: Options
    choice: Choice
    dev: Pool
    test: Pool | None
    comparisons: dict[str, Comparison]
    frontier: tuple[FrontierPoint, ...]
    warnings: tuple[str, ...]
    seen: int = 0

    @property
    def single_by_split(self) -> dict[str, Scored]:
        """The best single model's predictions, under `dev`, and if available under `cv` and `test`."""
        return {split: comparison.first for split, comparison in self.comparisons.items()}

    @property
    def ensemble_by_split(self) -> dict[str, Scored]:
        """The ensemble's predictions, under `dev`, and if available under `cv` and `test`."""
        return {split: comparison.second for split, comparison in self.comparisons.items()}

    @property
    def basis(self) -> str | None:
        """The scores on which the ensemble's gain is tested: `test`, otherwise `cv`, and None if there is neither."""
        return next((split for split in (TEST, CV) if split in self.comparisons), None)

    @property
    def verdict(self) -> tuple[Finding, str]:
        """Whether the ensemble is significantly better than the best single model, as a finding and as a sentence."""
        if self.choice.ensemble.members.keys() == {self.choice.single}:
            return "none", "There is no evidence of a gain from an ensemble: only the best single model was selected."
        if self.basis is None:
            return "unknown", "The ensemble's gain was not tested, because that needs test labels or cross-validation."
        where = "on the test split" if self.basis == TEST else "in cross-validation on dev"
        gain = self.comparisons[self.basis].gain(self.options.metric)
        return gain.finding, verdict(gain, self.options.metric, where, "the best single model", "the ensemble")

    def confidences(self, pool: Pool) -> np.ndarray:
        """Return the ensemble's calibrated probabilities [pairs, labels], from its members' probabilities in `pool`."""
        ensemble = self.choice.ensemble
        scores = ensemble.scores(pool.probabilities)
        return np.exp(log_probabilities(ensemble.operator, scores, self.choice.temperature))

    def summary(self) -> dict[str, Any]:
        """Return the part of summary.json that describes the selected ensemble and the best single model."""
        ensemble = self.ensemble_by_split
        return {
            "metric": self.options.metric,
            "best_single": {"id": self.choice.single, **self._scores_summary(self.single_by_split)},
            "ensemble": {
                "operator": self.choice.ensemble.operator,
                "members": self.choice.ensemble.members,
                **self._scores_summary(ensemble),
                "temperature": self.choice.temperature,
            },
            "majority_baseline": {
                f"{split}_{metric}": ensemble[split].majority(metric) if split in ensemble else None
                for metric, split in product(self.options.metrics, SCORED)
            },
            "per_class": {split: scored.per_class() for split, scored in ensemble.items()},
            "seen": self.seen,
            "verdict": self._verdict_summary(),
            "warnings": list(self.warnings),
        }

    def _scores_summary(self, by_split: dict[str, Scored]) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        for metric, split in product(self.options.metrics, (DEV, CV, TEST)):
            estimate = by_split[split].estimate(metric) if split in by_split else None
            summary[f"{split}_{metric}"] = estimate.value if estimate else None
            summary[f"{split}_{metric}_interval"] = estimate.listed_interval if estimate else None
        return summary

    def _verdict_summary(self) -> dict[str, Any]:
        finding, sentence = self.verdict
        summary: dict[str, Any] = {"finding": finding, "sentence": sentence, "basis": self.basis}
        if self.basis is None:
            return summary
        comparison = self.comparisons[self.basis]
        gain = comparison.gain(self.options.metric)
        only_single_right, only_ensemble_right = comparison.discordant
        return summary | {
            "gain": gain.value,
            "gain_interval": gain.listed_interval,
            "p": gain.p,
            "only_ensemble_right": only_ensemble_right,
            "only_single_right": only_single_right,
            "mcnemar_p": comparison.mcnemar_p,
        }


def score_of(ensemble: Ensemble, pool: Pool, metric: Metric) -> float:
    """Return an ensemble's score on one split. `pool` holds the true labels and the members' probabilities."""
    return Scored(pool, ensemble.predict(pool.probabilities)).score(metric)


def select(candidates: CandidateSet, options: Options) -> Selection:
    """Select an ensemble by its dev score, and then score it on test if that split is labelled."""
    for name in sorted(candidates.candidates.keys() & options.members):
        if not is_selectable(candidates[name]):
            title = KINDS[candidates[name].kind].title
            raise InputError(f"--members: {name} ({title}) cannot be a member of an ensemble. Leave it out.")
    selection = select_on(candidates.pool(DEV), options)
    selection = replace(selection, warnings=(*candidates.warnings, *selection.warnings), seen=len(candidates.seen))
    return scored_on(selection, candidates.pool(TEST)) if TEST in candidates.truth else selection


def select_from(folder: Path, options: Options) -> Selection:
    """Select an ensemble from the models of a predictions folder, and score it."""
    return select(read_predictions_folder(folder), options)


def select_on(dev: Pool, options: Options) -> Selection:
    """Select, calibrate and cross-validate an ensemble on the dev split, and return it without test scores.

    Raises:
        InputError: If `dev` has no model's probabilities, or the options are invalid.
    """
    _check(dev, options)
    operators = (options.operator,) if options.operator else OPERATORS
    greedy = Greedy(dev.probabilities, dev.gold, options.metric)
    paths = greedy.paths(operators, options.max_members)
    if options.members:
        ensemble = max(
            (Ensemble(operator, options.members) for operator in operators),
            key=lambda fixed: score_of(fixed, dev, options.metric),
        )
    else:
        ensemble = winner(paths)
    temperature = fit_temperature(ensemble.operator, ensemble.scores(dev.probabilities), dev.gold)
    choice = Choice(paths[0].picks[0], ensemble, temperature, tuple(paths), tuple(dev.probabilities))
    comparisons = {DEV: choice.compare_on(dev)}
    on_dev = comparisons[DEV].second
    warnings = [*dev.warnings, *cautions.about_split(DEV, on_dev, options.metric), *cautions.about_size(on_dev)]

    n_unlimited = len(winner(greedy.paths(operators)).members)
    limits = [*sorted({1, options.max_members or 1, *(limit for limit in FRONTIER if limit < n_unlimited)}), None]
    held_out = {}
    # The user may have chosen fixed members by their dev scores, and cross-validation cannot correct for that.
    if options.cv and not options.members:
        if dev.groups.max() > 0:
            held_out = held_out_predictions(dev, options.metric, operators, limits)
            comparisons[CV] = compare(dev, held_out[1], held_out[options.max_members])
        else:
            warnings.append("The selection cannot be cross-validated, because all dev pairs are in one group.")
    frontier = []
    for limit in limits:
        best = winner(greedy.paths(operators, limit))
        cv_score = Scored(dev, held_out[limit]).score(options.metric) if held_out else None
        frontier.append(FrontierPoint(limit, best, score_of(best, dev, options.metric), cv_score))
    return Selection(options, choice, dev, None, comparisons, tuple(frontier), tuple(warnings))


def scored_on(selection: Selection, test: Pool) -> Selection:
    """Add test scores to a copy of the selected ensemble, or a warning if a model of it has no test predictions."""
    choice = selection.choice
    warnings = (*selection.warnings, *test.warnings)
    if missing := sorted({choice.single, *choice.ensemble.members} - test.probabilities.keys()):
        warning = f"There is no test score, because there are no test predictions from {', '.join(missing)}."
        return replace(selection, warnings=(*warnings, warning))
    comparison = choice.compare_on(test)
    warnings += tuple(cautions.about_split(TEST, comparison.second, selection.options.metric))
    return replace(selection, test=test, comparisons=selection.comparisons | {TEST: comparison}, warnings=warnings)


def _check(dev: Pool, options: Options) -> None:
    if not dev.probabilities:
        raise InputError(
            f"No model is left to select from. {' '.join(dev.warnings)} Add a model whose probabilities are finite."
        )
    if options.metric not in METRIC_NAMES or options.operator not in (None, *OPERATORS):
        raise InputError(
            f"The metric must be one of {', '.join(METRIC_NAMES)}, "
            f"and the operator must be one of {', '.join(OPERATORS)}."
        )
    if options.max_members is not None and options.max_members < 1:
        raise InputError("--max-members must be at least 1.")
    if options.members and options.max_members:
        raise InputError("--members fixes the ensemble, so it cannot be combined with --max-members. Give one of them.")
    for name in options.members:
        if name not in dev.probabilities:
            nearest = get_close_matches(name, dev.probabilities, 1, 0)[0]
            raise InputError(f"--members: there is no finished model '{name}'. The nearest name is '{nearest}'.")
