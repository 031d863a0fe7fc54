"""`compare`: whether B is better than A, on the same pairs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.evaluation.sides import Side, file_side, paired, read_truth
from nlichain.ensembling.evaluation.significance import points, verdict
from nlichain.ensembling.selection.cross_validation import held_out_predictions
from nlichain.ensembling.selection.greedy import Greedy
from nlichain.ensembling.selection.selector import Options, Selection, select_from
from nlichain.search.commands.steps.conclusions import inputs_again
from nlichain.search.commands.steps.selection import selected_again
from nlichain.search.config.schema import chain_name
from nlichain.search.report.options import ReportOptions
from nlichain.search.study.bundle import require_selection
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.records import Manifest, Trial
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.data.reading.columns import Layout

_WHERE = {"test": "on the test split", "cv": "in cross-validation", "labels": "on these pairs"}


@dataclass(frozen=True)
class _Choice:
    """A folder's selected ensemble, or the best on dev of some of its models."""

    name: str
    selection: Selection
    manifest: Manifest | None  # None for a predictions folder
    trials: Sequence[Trial] = ()
    corpus: Corpus | None = None  # where the files can still be read
    models: tuple[str, ...] = ()

    def side(self, basis: str) -> tuple[Side, str]:
        """And what it stands for."""
        selection, dev = self.selection, self.selection.dev
        if not self.models:
            if basis not in selection.comparisons:
                raise InputError(
                    f"{self.name}: has no test labels to be scored on, and its selection is not cross-validated. "
                    "Run `nlichain select` on it without --members and --no-cv."
                )
            scored, ensemble = selection.comparisons[basis].second, selection.choice.ensemble
            return Side(
                self.name, scored.pool, scored.predictions
            ), f"the {ensemble.operator} of {', '.join(ensemble.members)}"
        among, metric = (
            replace(dev, probabilities={name: dev.probabilities[name] for name in self.models}),
            selection.options.metric,
        )
        best = Greedy(among.probabilities, dev.gold, metric).paths(["sum"], 1)[0].picks[0]
        what = best if len(self.models) == 1 else f"{best}, the best of its {len(self.models)} trials on dev"
        if basis == "test" and selection.test:
            if best not in selection.test.probabilities:
                raise InputError(f"{self.name}: {best} has no test predictions, and was cleaned away. Name another.")
            return Side(self.name, selection.test, selection.test.probabilities[best].argmax(1)), what
        if len(self.models) == 1 or dev.groups.max() == 0:
            return Side(self.name, dev, dev.probabilities[best].argmax(1)), what
        held_out = held_out_predictions(among, metric, ["sum"], [1])[1]
        return Side(self.name, dev, held_out), f"the best of its {len(self.models)} trials, chosen anew in each fold"


def compare(
    names: Sequence[str],
    study: str | None,
    labels: Path | None,
    layout: Layout,
    metric: Metric | None,
    progress: Progress,
) -> dict[str, Any]:
    """Nothing is written."""
    within = _folder(study, progress) if study else None
    choices = [_choice(name, within, progress) for name in names]
    known = [choice for choice in choices if choice]
    if labels and len(known) == 2:
        raise InputError("--labels goes with a predictions file, and both sides have labels of their own. Remove it.")
    if not labels and not known:
        raise InputError("Two predictions files need their true labels. Add --labels FILE.")
    metrics = {choice.selection.options.metric for choice in known} or {"accuracy"}
    if metric is None and len(metrics) > 1:
        raise InputError(f"{' and '.join(names)} were selected by different metrics. Choose one with --metric.")
    basis = "labels" if not known else "test" if all(choice.selection.test for choice in known) else "cv"
    found = {at: choice.side(basis) for at, choice in enumerate(choices) if choice}
    warnings = _cautions(known, basis)
    if len(found) < 2:
        other = next((side for side, _ in found.values()), None)
        truth: Pool = read_truth(labels, layout) if labels else other.pool  # type: ignore[union-attr]
        source = str(labels) if labels else f"the {basis.replace('cv', 'dev')} split of {known[0].name}"
        warnings += truth.warnings if labels else ()
        for at in {0, 1} - found.keys():
            found[at] = file_side(Path(names[at]), truth, source, layout), "a predictions file"
    summary = _summary(found[0], found[1], metric or metrics.pop(), basis)
    if len(known) == 2:
        _require_same_text(known[0], known[1], basis)
    return summary | {"warnings": [*summary["warnings"], *found[0][0].warnings, *found[1][0].warnings, *warnings]}


def _summary(a: tuple[Side, str], b: tuple[Side, str], metric: Metric, basis: str) -> dict[str, Any]:
    comparison = paired(*(replace(side, name=side.name + " (on dev)" * (basis == "cv")) for side, _ in (a, b)))
    gain, pool = comparison.gain(metric), comparison.first.pool
    sentence = verdict(gain, metric, _WHERE[basis], "A", "B")
    if gain.detectable is not None and gain.detectable < 1:
        sentence += (
            f" These pairs would show a true difference of about {points(gain.detectable, metric)} four times in five."
        )
    sides = {}
    for key, (side, what), scored in (("a", a, comparison.first), ("b", b, comparison.second)):
        own = scored.estimate(metric)
        sides[key] = {
            "name": side.name,
            "model": what,
            "score": own.value,
            "interval": own.interval and [*own.interval],
        }
    return {
        "metric": metric,
        "basis": basis,
        "pairs": len(pool.ids),
        "groups": int(pool.groups.max()) + 1,
        **sides,
        "majority_baseline": comparison.first.majority(metric),
        "difference": gain.value,
        "interval": gain.interval and [*gain.interval],
        "p": gain.p,
        "mcnemar_p": comparison.mcnemar_p,
        "finding": gain.finding,
        "detectable_difference": gain.detectable,
        "sentence": sentence,
        "warnings": [f"intervals are withheld: {gain.withheld}"] * bool(gain.withheld),
    }


def _cautions(known: Sequence[_Choice], basis: str) -> list[str]:
    said = {
        "a side has no test labels, so both are cross-validated": basis == "cv"
        and any(c.selection.test for c in known),
        "the study has no test labels, so these are its dev pairs. The file must come from a model that neither "
        "trained nor was chosen on them": basis == "cv" and len(known) == 1,
        "dev also chose each trial's epoch, so both scores can run high": basis == "cv"
        and any(not (choice.manifest and choice.manifest.folds) for choice in known),
        "this compares two models, and leaves out the luck of their seeds. For a chain against direct training, the "
        'report\'s "Did transfer help?" counts that too': any(len(choice.models) > 1 for choice in known),
    }
    return [text for text, applies in said.items() if applies]


def _require_same_text(a: _Choice, b: _Choice, basis: str) -> None:
    """Ids are often row numbers, which two files share whatever they hold."""
    splits = [each.corpus.splits["test" if basis == "test" else "dev"] for each in (a, b) if each.corpus]
    texts = [{pair.id: (pair.premise, pair.hypothesis) for pair in split.stripped().pairs} for split in splits]
    if len(texts) == 2 and (unlike := [key for key, text in texts[0].items() if texts[1].get(key) != text]):
        raise InputError(
            f"{a.name} and {b.name} are not of the same pairs: their ids and labels agree, but their text differs "
            f"for {len(unlike):,}, such as id {unlike[0]}. Score both on one test file."
        )


def _folder(location: str, progress: Progress) -> _Choice:
    directory = StudyDirectory(location)
    if not directory.is_study and Path(directory.store.root, "dev").is_dir():
        return _Choice(location, select_from(Path(directory.store.root), Options()), None)
    directory = StudyDirectory.existing(location)
    inputs, trials = inputs_again(directory, ReportOptions(), progress), directory.trials()
    for warning in inputs.warnings:
        progress.warn(f"{location}: {warning}")
    selection = selected_again(directory, inputs, trials, require_selection(directory))
    return _Choice(location, selection, inputs.manifest, trials, inputs.corpus)


def _choice(name: str, within: _Choice | None, progress: Progress) -> _Choice | None:
    """None for a predictions file. A name in the study goes before a path."""
    named = _names(within) if within else {}
    meanings = named.get(name) or named.get(chain_name(tuple(re.split(r"\s*(?:,|->|→|>|\+)\s*", name.strip())))) or {}
    if len(set(meanings.values())) > 1:
        kind = next(iter(meanings))
        raise InputError(f"{name}: is the name of {' and of '.join(meanings)}. Give the id of a trial of {kind}.")
    if within and meanings:
        return replace(within, name=name, models=next(iter(meanings.values())))
    if name.startswith("s3://") or Path(name).expanduser().is_dir():
        return _folder(name, progress)
    if Path(name).exists():
        return None
    if within is None:
        raise InputError(f"{name}: no such file or folder. For a trial, a chain or an encoder, add --in STUDY.")
    trial = next((trial for trial in within.trials if trial.id == name), None)
    fault = (
        f"is {trial.status}, so it has no predictions"
        if trial
        else "is no file, and no finished trial, chain or encoder"
    )
    raise InputError(
        f"{name}: {fault} in {within.name}. The nearest name is '{get_close_matches(name, named, 1, 0)[0]}'."
    )


def _names(study: _Choice) -> dict[str, dict[str, tuple[str, ...]]]:
    """Each name, with the models that it stands for as each kind of thing."""
    found: dict[str, dict[str, tuple[str, ...]]] = {
        name: {"a model": (name,)} for name in study.selection.dev.probabilities
    }
    for trial in (trial for trial in study.trials if trial.id in found and not trial.is_zero_shot):
        encoder = f"the encoder {trial.encoder}"
        own = {(chain_name(trial.chain), "a chain"), (trial.encoder, encoder), (Path(trial.encoder).name, encoder)}
        for name, kind in sorted(own):
            kinds = found.setdefault(name, {})
            kinds[kind] = (*kinds.get(kind, ()), trial.id)
    return found
