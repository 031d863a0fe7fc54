"""Tables of the selection and the trials."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from statistics import mean, stdev
from typing import TypeVar

from nlichain.ensembling.selection.selector import Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.params import ParamColumns
from nlichain.search.report.table import Cell, Number, Ranged, Table, Worded, best, down
from nlichain.search.study.records import TrainingRecord, Trial
from nlichain.trainables.common.metrics import METRIC_NAMES, score

K = TypeVar("K", bound=Hashable)


def grouped(trials: Iterable[Trial], key: Callable[[Trial], K]) -> dict[K, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return dict(groups)


def best_of(trials: Iterable[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.outcome.best.score)


def headline(findings: Findings, selection: Selection) -> Table:
    metric, rows = selection.options.metric, list[list[Cell]]()
    names = {
        "dev": f"{findings.dev_name} (flattered by selection)",
        "cv": "Cross-validated" + " on dev" * (not findings.folds),
        "test": "Test",
    }
    for split, found in selection.comparisons.items():
        for each in dict.fromkeys((metric, "accuracy")):
            what = names[split] + f", {METRIC_NAMES[each]}" * (metric != "accuracy")
            single, ensemble = (Ranged.of(side.estimate(each)) for side in (found.first, found.second))
            gain = (
                Number(ensemble.value - single.value, "+.3f") if split == "dev" else Ranged.of(found.gain(each), "+.3f")
            )
            rows.append([what, found.first.majority(each), single, ensemble, gain])
    header = ["accuracy" if metric == "accuracy" else "score", "majority baseline"]
    header += [f"best single ({selection.choice.single})", "ensemble", "gain"]
    bold = best(rows, *([(row, at) for at in (1, 2, 3)] for row in range(len(rows))))
    note = "The majority baseline always says the split's commonest label."
    return Table("headline", "Scores, with 95% intervals", header, rows, note, bold)


def per_class(findings: Findings, selection: Selection) -> Table:
    """On the pairs that the verdict rests on."""
    split = selection.basis or "dev"
    rows: list[list[Cell]] = [
        [label, *(own[key] for key in ("support", "precision", "recall", "f1"))]
        for label, own in selection.comparisons[split].second.per_class().items()
    ]
    where = "in cross-validation" if split == "cv" else f"on {split}"
    return Table("per-class", f"The ensemble by class, {where}", ["label", "pairs", "precision", "recall", "F1"], rows)


def _settings(findings: Findings, item: TrainingRecord, columns: ParamColumns) -> list[Cell]:
    chain = chain_name(item.chain) + ("" if item.strip_deid else " (marks kept)")
    untouched = isinstance(item, Trial) and item.is_zero_shot
    return [findings.encoder_name(item.encoder), "untouched" if untouched else chain, *columns.cells(item)]


def members(findings: Findings, selection: Selection) -> Table:
    dev, trials = selection.dev, {trial.id: trial for trial in findings.models}
    columns = ParamColumns(findings.trials)
    settings = ["encoder", "chain", *columns.header] if trials.keys() >= set(dev.probabilities) else []
    rows = [
        [
            name,
            times,
            *(_settings(findings, trials[name], columns) if settings else []),
            score(selection.options.metric, dev.gold, dev.probabilities[name].argmax(1)),
        ]
        for name, times in sorted(selection.choice.ensemble.members.items(), key=lambda member: -member[1])
    ]
    alone = Worded("dev, alone", f"{findings.dev_name} {METRIC_NAMES[selection.options.metric]}, alone")
    header = ["model", "times picked", *settings, alone]
    note = f"A trial is the mean of its {findings.folds} fold models." if findings.folds else ""
    return Table("members", "Members", header, rows, note, best(rows, down(rows, len(header) - 1)))


def frontier(findings: Findings, selection: Selection) -> Table:
    rows: list[list[Cell]] = [
        [
            str(point.limit or "no limit"),
            len(point.ensemble.members),
            point.ensemble.operator,
            point.dev,
            point.cv,
            *([Number(findings.cost(set(point.ensemble.members)), ".3g")] if findings.models else []),
        ]
        for point in selection.frontier
    ]
    header = [Worded("at most", "Limit"), "members", "operator", Worded("dev", findings.dev_name), "cross-validated"]
    header += ["seconds for 1,000 pairs"] * bool(findings.models)
    note = "To choose one, give its limit to `nlichain select` as --max-members."
    return Table("cost", "Smaller ensembles", header, rows, note, best(rows, down(rows, 3), down(rows, 4)))


def encoder_by_chain(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for (encoder, chain), trials in grouped(findings.finished, lambda trial: (trial.encoder, trial.chain)).items():
        top = best_of(trials)
        repeats = [trial for trial in trials if (trial.params, trial.strip_deid) == (top.params, top.strip_deid)]
        scores, starts = [trial.outcome.best.score for trial in repeats], len({trial.parent for trial in repeats})
        prefix = "none" if not chain else "shared" if starts == 1 else f"{starts} different"
        over_trials = [len(trials), top.outcome.best.score, mean(trial.outcome.best.score for trial in trials)]
        over_seeds = [len(scores), mean(scores), stdev(scores) if len(scores) > 1 else None]
        rows.append([findings.encoder_name(encoder), chain_name(chain), *over_trials, *over_seeds, prefix])
    return Table(
        "encoder-by-chain",
        f"{findings.dev_figure} by encoder and chain",
        ["encoder", "chain", "trials", "best", "mean", "seeds", "mean over seeds", "SD over seeds", "prefix"],
        rows,
        "Finished trials only. Seeds are the trials with the best trial's settings; list the learning rates to get "
        "several. Seeds that shared a prefix leave the variance of intermediate training out of their spread: "
        "training.intermediate.seeds repeats prefixes too.",
        best(rows, down(rows, 3), down(rows, 4), down(rows, 6)),
    )


def _progress(item: TrainingRecord) -> list[Cell]:
    epochs, status = item.outcome.epochs, item.status.replace("running", "unfinished")
    if item.status != "finished" and item.folds_done:
        status += f" after {item.folds_done} of {len(item.stages)} folds"
    notes = "; ".join(filter(None, [item.reason, *item.flags]))
    return [len(epochs), item.outcome.best.score if epochs else None, status + (f": {notes}" if notes else "")]


def stages(findings: Findings) -> list[Table]:
    columns = ParamColumns([*findings.prefixes, *findings.trials])

    def header(figure: str) -> list[str]:
        return ["encoder", "chain", *columns.header, "epochs", Worded("best dev", figure), "status"]

    def cells(item: TrainingRecord) -> list[Cell]:
        return [*_settings(findings, item, columns), *_progress(item)]

    prefixes = [[*cells(prefix), prefix.times_trained] for prefix in findings.prefixes]
    trials: list[list[Cell]] = [[trial.id, *cells(trial)] for trial in findings.trials]
    note = "Scored on target dev, or on a part of its own set where it stops on that. Trained 0 times: from the cache."
    own = [Worded("id", "Trial"), *header(findings.dev_figure)]
    bold = best(trials, [(at, len(own) - 2) for at, trial in enumerate(findings.trials) if trial.status == "finished"])
    return [
        Table("stages", "Intermediate stages", [*header("Best score"), "times trained"], prefixes, note),
        Table("trials", "Trials", own, trials, bold=bold),
    ]
