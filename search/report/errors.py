"""Where the errors are: Tables 12 and 13 of Cengiz, Sert and Yuret (2019), for any study."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from nlichain.ensembling.operators import log_probabilities
from nlichain.ensembling.pool import Pool
from nlichain.ensembling.selection import Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.data.splits import Corpus
from nlichain.search.report.findings import Findings
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.results import best_of, grouped
from nlichain.search.report.table import Cell, Table
from nlichain.trainables.common.metrics import confusion
from nlichain.trainables.data.features import RULES

MOST_VALUES = 30  # of one column; rarer ones are counted together
MOST_ERRORS_SHOWN = 20


def error_tables(findings: Findings, selection: Selection, options: ReportOptions) -> Iterator[Table]:
    corpus, categories = findings.corpus, options.category_rows
    pools = {split: pool for split, pool in (("dev", selection.dev), ("test", selection.test)) if pool}
    options.check_categories(key for pool in pools.values() for key in pool.ids)
    for split, pool in pools.items():
        predictions = _predictions(findings, selection, pool)
        table = confusion(pool.gold, predictions["ensemble"], len(pool.labels)).tolist()
        rows = [
            [label, *counts, sum(counts) - counts[at]]
            for at, (label, counts) in enumerate(zip(pool.labels, table, strict=True))
        ]
        yield Table(
            f"confusion-{split}",
            f"The ensemble's confusion on {split}",
            ["true \\ predicted", *pool.labels, "errors"],
            rows,
        )
        if len(pool.labels) <= 4:
            yield _by_label(split, pool, predictions)
        kinds = dict(findings.slices[split].features) if split in findings.slices else {}
        pairs = corpus.splits[split].pairs if corpus else []
        # Where both splits number their rows, an id that dev has is taken to mean dev's pair.
        own = {} if split == "test" and categories.keys() & set(pool.ids) & set(selection.dev.ids) else categories
        for at, column in enumerate(options.by):
            kinds |= _by_value(column, [pair.extra[at] for pair in pairs])
        for column in next(iter(own.values()), {}):
            kinds |= _by_value(column, [own.get(key, {}).get(column, "") for key in pool.ids])
        if kinds:
            yield _by_kind(split, pool, predictions, kinds)
        if corpus and options.with_text and split == "dev":
            yield _most_confident(selection, corpus)


def _predictions(findings: Findings, selection: Selection, pool: Pool) -> dict[str, np.ndarray]:
    """The best trial of each chain under the best encoder, the best single model, and the ensemble."""
    single = selection.choice.single
    encoder = next((trial.encoder for trial in findings.finished if trial.id == single), None)
    chains = grouped((trial for trial in findings.finished if trial.encoder == encoder), lambda trial: trial.chain)
    names = {chain_name(chain): best_of(trials).id for chain, trials in chains.items()} if len(chains) > 1 else {}
    predictions = {
        f"{title} ({name})": pool.probabilities[name].argmax(1)
        for title, name in (names | {"best single": single}).items()
        if name in pool.probabilities
    }
    return predictions | {"ensemble": selection.choice.ensemble.predict(pool.probabilities)}


def _by_label(split: str, pool: Pool, predictions: dict[str, np.ndarray]) -> Table:
    mistakes = list(permutations(range(len(pool.labels)), 2))
    tables = [confusion(pool.gold, prediction, len(pool.labels)) for prediction in predictions.values()]
    rows: list[list[Cell]] = [
        [pool.labels[true], pool.labels[said], *(int(table[true, said]) for table in tables)] for true, said in mistakes
    ]
    return Table(f"errors-by-label-{split}", f"Errors by label on {split}", ["true", "predicted", *predictions], rows)


def _by_value(column: str, cells: list[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, cell in enumerate(cells):
        if cell:
            rows[cell].append(row)
    ranked = sorted(rows, key=lambda value: (-len(rows[value]), value))
    found = {f"{column}: {value}": rows[value] for value in ranked[:MOST_VALUES]}
    if rest := [row for value in ranked[MOST_VALUES:] for row in rows[value]]:
        found[f"{column}: {len(ranked) - MOST_VALUES} other values"] = rest
    return found


def _by_kind(split: str, pool: Pool, predictions: dict[str, np.ndarray], kinds: dict[str, list[int]]) -> Table:
    wrong = [prediction != pool.gold for prediction in predictions.values()]
    rows: list[list[Cell]] = [
        [kind, len(at), *(int(errors[at].sum()) for errors in wrong), float(wrong[-1][at].mean()) if at else None]
        for kind, at in ({"all pairs": list(range(len(pool.gold)))} | kinds).items()
    ]
    rules = " ".join(f"{name.capitalize()}: {rule}." for name, (rule, _) in RULES.items() if name in kinds)
    note = rules and f"A pair counts where either side holds the following. {rules}"
    header = ["kind", "pairs", *predictions, "ensemble's error rate"]
    return Table(f"errors-by-kind-{split}", f"Errors by kind of pair on {split}", header, rows, note)


def _most_confident(selection: Selection, corpus: Corpus) -> Table:
    pool, ensemble, pairs = selection.dev, selection.choice.ensemble, corpus.dev.stripped().pairs
    scores = ensemble.scores(pool.probabilities)
    confidence = np.exp(log_probabilities(ensemble.operator, scores, selection.choice.temperature)).max(1)
    prediction = scores.argmax(1)
    worst = [row for row in np.argsort(-confidence, kind="stable") if prediction[row] != pool.gold[row]]
    rows: list[list[Cell]] = [
        [*pairs[row][:3], pool.labels[pool.gold[row]], pool.labels[prediction[row]], float(confidence[row])]
        for row in worst[:MOST_ERRORS_SHOWN]
    ]
    header = ["id", "premise", "hypothesis", "true", "predicted", "confidence"]
    note = "This table holds text from your data. Rebuild the report without --with-text before you share it."
    return Table("confident-errors", "The most confident errors on dev", header, rows, note, exported=False)
