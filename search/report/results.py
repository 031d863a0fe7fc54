"""Tables of the selection and the trials, with Tables 7 to 11 of Cengiz, Sert and Yuret (2019) among them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from statistics import mean, stdev
from typing import TypeVar

from nlichain.ensembling.operators import OPERATORS, Ensemble
from nlichain.ensembling.selection import Selection
from nlichain.ensembling.significance import Estimate
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.params import ParamColumns
from nlichain.search.report.table import Cell, Table
from nlichain.search.storage.records import TrainingRecord, Trial
from nlichain.trainables.common.metrics import score

K = TypeVar("K", bound=Hashable)


def grouped(trials: Iterable[Trial], key: Callable[[Trial], K]) -> dict[K, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return dict(groups)


def best_of(trials: Iterable[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.outcome.best.score)


def with_interval(estimate: Estimate, form: str = ".3f") -> str:
    interval = f" ({estimate.interval[0]:{form}} to {estimate.interval[1]:{form}})" if estimate.interval else ""
    return f"{estimate.value:{form}}{interval}"


def headline(selection: Selection) -> Table:
    metric, rows = selection.options.metric, []
    names = {"dev": "Dev (flattered by selection)", "cv": "Cross-validated on dev", "test": "Test"}
    for split, found in selection.comparisons.items():
        for each in dict.fromkeys((metric, "accuracy")):
            what = names[split] + ("" if metric == "accuracy" else f", {each.replace('macro_f1', 'macro F1')}")
            gain = f"{found.gain[each].value:+.3f}" if split == "dev" else with_interval(found.gain[each], "+.3f")
            rows.append([what, with_interval(found.single[each]), with_interval(found.ensemble[each]), gain])
    header = [
        "accuracy" if metric == "accuracy" else "",
        f"best single ({selection.choice.single})",
        "ensemble",
        "gain",
    ]
    return Table("headline", "Scores, with 95% intervals", header, rows)


def _settings(item: TrainingRecord, columns: ParamColumns) -> list[Cell]:
    chain = chain_name(item.chain) + ("" if item.strip_deid else " (marks kept)")
    return [item.encoder, "untouched" if isinstance(item, Trial) and item.untouched else chain, *columns.cells(item)]


def members(findings: Findings, selection: Selection) -> Table:
    dev, trials = selection.dev, {trial.id: trial for trial in findings.models}
    columns = ParamColumns(findings.trials)
    settings = ["encoder", "chain", *columns.header] if trials.keys() >= set(dev.probabilities) else []
    rows = [
        [
            name,
            times,
            *(_settings(trials[name], columns) if settings else []),
            score(selection.options.metric, dev.gold, dev.probabilities[name].argmax(1)),
        ]
        for name, times in sorted(selection.choice.ensemble.members.items(), key=lambda member: -member[1])
    ]
    return Table("members", "Members", ["model", "times picked", *settings, "dev, alone"], rows)


def frontier(findings: Findings, selection: Selection) -> Table:
    rows: list[list[Cell]] = [
        [
            str(point.limit or "no limit"),
            len(point.ensemble.members),
            point.ensemble.operator,
            point.dev,
            point.cv,
            *([f"{findings.cost(set(point.ensemble.members)):.3g} s"] if findings.models else []),
        ]
        for point in selection.frontier
    ]
    header = [
        "at most",
        "members",
        "operator",
        "dev",
        "cross-validated",
        *(["1,000 pairs take"] if findings.models else []),
    ]
    return Table("cost", "Smaller ensembles", header, rows, "To choose one: nlichain select DIR --max-members N")


def encoder_by_chain(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for (encoder, chain), trials in grouped(findings.finished, lambda trial: (trial.encoder, trial.chain)).items():
        best = best_of(trials)
        repeats = [trial for trial in trials if (trial.params, trial.strip_deid) == (best.params, best.strip_deid)]
        scores, starts = [trial.outcome.best.score for trial in repeats], len({trial.parent for trial in repeats})
        prefix = "none" if not chain else "shared" if starts == 1 else f"{starts} different"
        spread = stdev(scores) if len(scores) > 1 else None
        everything = mean(trial.outcome.best.score for trial in trials)
        rows.append(
            [
                encoder,
                chain_name(chain),
                len(trials),
                best.outcome.best.score,
                everything,
                len(scores),
                mean(scores),
                spread,
                prefix,
            ]
        )
    return Table(
        "encoder-by-chain",
        f"Dev {findings.metric_name} by encoder and chain",
        ["encoder", "chain", "trials", "best", "mean", "seeds", "mean over seeds", "SD over seeds", "prefix"],
        rows,
        "Finished trials only. Seeds are the trials with the best trial's settings; list the learning rates to get "
        "several. Seeds that shared a prefix leave the variance of intermediate training out of their spread: "
        "training.intermediate.seeds repeats prefixes too.",
    )


def marks(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for (encoder, chain), trials in grouped(findings.finished, lambda trial: (trial.encoder, trial.chain)).items():
        best = {
            strip: best_of(own).outcome.best.score for strip, own in grouped(trials, lambda t: t.strip_deid).items()
        }
        if len(best) == 2:
            rows.append([encoder, chain_name(chain), best[False], best[True], best[True] - best[False]])
    header = ["encoder", "chain", "marks kept", "marks stripped", "gain from stripping"]
    return Table("marks", "De-identification marks kept or stripped", header, rows, "The best trial each way, on dev.")


def equal_weight(findings: Findings, selection: Selection) -> Table:
    rows: list[list[Cell]] = []
    for encoder, trials in grouped(findings.finished, lambda trial: trial.encoder).items():
        chains = grouped((trial for trial in trials if len(trial.chain) == 1), lambda trial: trial.chain)
        picks, dev = tuple(best_of(own).id for own in chains.values()), selection.dev
        if picks:
            predictions = [Ensemble(operator, picks).predict(dev.probabilities) for operator in OPERATORS]
            named = ", ".join(f"{pick} ({chain[0]})" for pick, chain in zip(picks, chains, strict=True))
            rows.append([encoder, named, *(score(findings.metric, dev.gold, prediction) for prediction in predictions)])
    note = f"The best trial of each one-step chain, combined with equal weight. Dev {findings.metric_name}."
    return Table("equal-weight", "One-step chains, combined", ["encoder", "members", *OPERATORS], rows, note)


def _progress(item: TrainingRecord) -> list[Cell]:
    epochs, status = item.outcome.epochs, "unfinished" if item.status == "running" else item.status
    notes = "; ".join(filter(None, [item.reason, *item.flags]))
    return [len(epochs), item.outcome.best.score if epochs else None, status + (f": {notes}" if notes else "")]


def stages(findings: Findings) -> list[Table]:
    columns = ParamColumns([*findings.prefixes, *findings.trials])
    header = ["encoder", "chain", *columns.header, "epochs", "best dev", "status"]
    prefixes = [[*_settings(prefix, columns), *_progress(prefix), prefix.times_trained] for prefix in findings.prefixes]
    trials = [[trial.id, *_settings(trial, columns), *_progress(trial)] for trial in findings.trials]
    note = "Scored on target dev, or on a part of its own set where it stops on that. Trained 0 times: from the cache."
    return [
        Table("stages", "Intermediate stages", [*header, "times trained"], prefixes, note),
        Table("trials", "Trials", ["id", *header], trials),
    ]
