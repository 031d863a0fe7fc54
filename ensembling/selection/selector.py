"""Selection from start to end: choose on dev, estimate honestly, and only then look at test."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from nlichain.ensembling.candidates.candidate_set import CandidateSet, read_predictions_folder
from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.significance import METRICS, Comparison, Finding, Scored, compare, verdict
from nlichain.ensembling.selection import cautions, greedy
from nlichain.ensembling.selection.calibration import fit_temperature
from nlichain.ensembling.selection.cross_validation import held_out_predictions
from nlichain.ensembling.selection.operators import OPERATORS, Ensemble, Operator, log_probabilities
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import Metric, score
from nlichain.trainables.common.split_names import DEV, TEST

FRONTIER = (1, 2, 3, 5, 10)  # the limits on members that the plot of accuracy against cost shows


@dataclass(frozen=True)
class Options:
    metric: Metric = "accuracy"
    cv: bool = True
    max_members: int | None = None
    members: tuple[str, ...] = ()  # a fixed ensemble; a repeated name counts as often
    operator: Operator | None = None


@dataclass(frozen=True)
class Choice:
    """What dev alone decides."""

    single: str
    ensemble: Ensemble
    temperature: float
    paths: tuple[greedy.GreedyPath, ...]
    pool: tuple[str, ...]  # the models that it chose from


@dataclass(frozen=True)
class FrontierPoint:
    limit: int | None
    ensemble: Ensemble
    dev: float
    cv: float | None


@dataclass(frozen=True)
class Selection:
    options: Options
    choice: Choice
    dev: Pool
    test: Pool | None
    comparisons: dict[
        str, Comparison
    ]  # the best single model and the ensemble, on `dev`, and where possible `cv` and `test`
    frontier: tuple[FrontierPoint, ...]
    warnings: tuple[str, ...]

    @property
    def basis(self) -> str | None:
        """What the verdict rests on. Never dev, which selection maximised."""
        return next((split for split in ("test", "cv") if split in self.comparisons), None)

    @property
    def verdict(self) -> tuple[Finding, str]:
        if self.choice.ensemble.members.keys() == {self.choice.single}:
            return "none", "There is no evidence of a gain from an ensemble: the best single model was selected alone."
        if self.basis is None:
            return "unknown", "No verdict: it takes test labels, or a cross-validated selection."
        where = "on the test split" if self.basis == "test" else "in cross-validation on dev"
        gain = self.comparisons[self.basis].gain(self.options.metric)
        return gain.finding, verdict(gain, self.options.metric, where, "the best single model", "the ensemble")

    def confidences(self, pool: Pool) -> np.ndarray:
        """The ensemble's calibrated probabilities."""
        ensemble = self.choice.ensemble
        return np.exp(
            log_probabilities(ensemble.operator, ensemble.scores(pool.probabilities), self.choice.temperature)
        )

    def summary(self) -> dict[str, Any]:
        """The selection's part of summary.json."""
        metrics = METRICS if self.options.metric != "accuracy" else METRICS[:1]
        singles, ensembles = (
            {k: getattr(c, side) for k, c in self.comparisons.items()} for side in ("first", "second")
        )

        def figures(scored: dict[str, Scored]) -> dict[str, Any]:
            found: dict[str, Any] = {}
            for metric, split in product(metrics, ("dev", "cv", "test")):
                estimate = scored[split].estimate(metric) if split in scored else None
                found[f"{split}_{metric}"] = estimate and estimate.value
                found[f"{split}_{metric}_interval"] = estimate and estimate.interval and list(estimate.interval)
            return found

        ensemble, (finding, sentence) = self.choice.ensemble, self.verdict
        judged: dict[str, Any] = {"finding": finding, "sentence": sentence, "basis": self.basis}
        if self.basis is not None:
            comparison = self.comparisons[self.basis]
            gain, (losses, wins) = comparison.gain(self.options.metric), comparison.discordant
            judged |= {"gain": gain.value, "gain_interval": gain.interval and list(gain.interval), "p": gain.p}
            judged |= {"only_ensemble_right": wins, "only_single_right": losses, "mcnemar_p": comparison.mcnemar_p}
        return {
            "metric": self.options.metric,
            "best_single": {"id": self.choice.single, **figures(singles)},
            "ensemble": {
                "operator": ensemble.operator,
                "members": ensemble.members,
                **figures(ensembles),
                "temperature": self.choice.temperature,
            },
            "majority_baseline": {
                f"{split}_{metric}": ensembles[split].majority(metric) if split in ensembles else None
                for metric, split in product(metrics, ("dev", "test"))
            },
            "per_class": {split: scored.per_class() for split, scored in ensembles.items()},
            "verdict": judged,
            "warnings": list(self.warnings),
        }


def select(candidates: CandidateSet, options: Options) -> Selection:
    """Select an ensemble by its dev score, and then score it on test if that split is labelled."""
    selection = select_on(candidates.pool(DEV), options)
    return scored_on(selection, candidates.pool(TEST)) if TEST in candidates.truth else selection


def select_from(folder: Path, options: Options) -> Selection:
    """Select among the models of a predictions folder."""
    return select(read_predictions_folder(folder), options)


def select_on(dev: Pool, options: Options) -> Selection:
    _check(dev, options)
    operators = (options.operator,) if options.operator else OPERATORS
    rule = greedy.Greedy(dev.probabilities, dev.gold, options.metric)

    def dev_score(ensemble: Ensemble) -> float:
        return score(options.metric, dev.gold, ensemble.predict(dev.probabilities))

    paths = rule.paths(operators, options.max_members)
    if options.members:
        ensemble = max((Ensemble(operator, options.members) for operator in operators), key=dev_score)
    else:
        ensemble = greedy.winner(paths)
    single = paths[0].picks[0]
    temperature = fit_temperature(ensemble.operator, ensemble.scores(dev.probabilities), dev.gold)
    comparisons = {"dev": compare(dev, dev.probabilities[single].argmax(1), ensemble.predict(dev.probabilities))}

    free = len(greedy.winner(rule.paths(operators)).members)
    limits = [*sorted({1, options.max_members or 1, *(limit for limit in FRONTIER if limit < free)}), None]
    chosen, held_out = comparisons["dev"].second, {}
    warnings = [*dev.warnings, *cautions.about_split("dev", chosen, options.metric), *cautions.about_size(chosen)]
    # Members that the user fixed may have been chosen on dev, and no fold can undo that.
    if options.cv and not options.members:
        if dev.groups.max() > 0:
            held_out = held_out_predictions(dev, options.metric, operators, limits)
            comparisons["cv"] = compare(dev, held_out[1], held_out[options.max_members])
        else:
            warnings.append("all dev pairs are in one group, so the selection cannot be cross-validated")
    frontier = []
    for limit in limits:
        best, predictions = greedy.winner(rule.paths(operators, limit)), held_out.get(limit)
        cv = (
            None
            if predictions is None
            else score(options.metric, dev.gold[None].repeat(len(predictions), 0).ravel(), predictions.ravel())
        )
        frontier.append(FrontierPoint(limit, best, dev_score(best), cv))
    choice = Choice(single, ensemble, temperature, tuple(paths), tuple(dev.probabilities))
    return Selection(options, choice, dev, None, comparisons, tuple(frontier), tuple(warnings))


def scored_on(selection: Selection, test: Pool) -> Selection:
    choice, warnings = selection.choice, (*selection.warnings, *test.warnings)
    if lacking := sorted({choice.single, *choice.ensemble.members} - test.probabilities.keys()):
        return replace(selection, warnings=(*warnings, f"no test score: no test predictions from {', '.join(lacking)}"))
    comparison = compare(test, test.probabilities[choice.single].argmax(1), choice.ensemble.predict(test.probabilities))
    warnings += tuple(cautions.about_split("test", comparison.second, selection.options.metric))
    return replace(selection, test=test, comparisons=selection.comparisons | {"test": comparison}, warnings=warnings)


def _check(dev: Pool, options: Options) -> None:
    if not dev.probabilities:
        raise InputError(f"No model is left to select from: {'; '.join(dev.warnings)}. Add one with finite values.")
    if options.metric not in METRICS or options.operator not in (None, *OPERATORS):
        raise InputError(f"The metric is one of {', '.join(METRICS)}, and the operator one of {', '.join(OPERATORS)}.")
    if options.max_members is not None and options.max_members < 1:
        raise InputError("--max-members must be at least 1.")
    if options.members and options.max_members:
        raise InputError("--members fixes the ensemble, so --max-members has nothing to limit. Give one of them.")
    for name in options.members:
        if name not in dev.probabilities:
            nearest = get_close_matches(name, dev.probabilities, 1, 0)[0]
            raise InputError(f"--members: there is no finished model '{name}'. The nearest name is '{nearest}'.")
