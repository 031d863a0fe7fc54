"""Where the errors are: Tables 12 and 13 of Cengiz, Sert and Yuret (2019), for any study."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from nlichain.ensembling.evaluation.predictions import Pool
from nlichain.ensembling.selection.selector import Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.sections.paper import Chain, by_strategy
from nlichain.search.report.sections.results import best_of, grouped
from nlichain.search.report.table import Cell, Table, Worded, best, down, heading
from nlichain.trainables.common.metrics import confusion
from nlichain.trainables.data.pair_kinds import RULES

MOST_VALUES = 30  # of one column; rarer ones are counted together
MOST_TURNED = 10  # kinds of pair; more stay one to a row


@dataclass(frozen=True)
class _Model:
    title: str
    predictions: np.ndarray
    chain: Chain | None = None  # of which it is the best trial


def error_tables(findings: Findings, selection: Selection, options: ReportOptions) -> Iterator[Table]:
    corpus, categories = findings.corpus, options.category_rows
    pools = {split: pool for split, pool in (("dev", selection.dev), ("test", selection.test)) if pool}
    options.check_categories(key for pool in pools.values() for key in pool.ids)
    for split, pool in pools.items():
        models = _models(findings, selection, pool)
        table = confusion(pool.gold, models[-1].predictions, len(pool.labels)).tolist()
        rows = [
            [label, *counts, sum(counts) - counts[at]]
            for at, (label, counts) in enumerate(zip(pool.labels, table, strict=True))
        ]
        yield Table(
            f"confusion-{split}",
            f"The ensemble's confusion on {split}",
            [Worded("true \\ predicted", "True label"), *map(Worded, pool.labels), "errors"],
            rows,
            above=["", *["Predicted label"] * len(pool.labels), ""],
        )
        if len(pool.labels) <= 4:
            yield _by_label(split, pool, models)
        kinds = dict(findings.slices[split].features) if split in findings.slices else {}
        pairs = corpus.splits[split].pairs if corpus else []
        # Where both splits number their rows, an id that dev has is taken to mean dev's pair.
        own = {} if split == "test" and categories.keys() & set(pool.ids) & set(selection.dev.ids) else categories
        for at, column in enumerate(options.by):
            kinds |= _by_value(column, [pair.extra[at] for pair in pairs])
        for column in next(iter(own.values()), {}):
            kinds |= _by_value(column, [own.get(key, {}).get(column, "") for key in pool.ids])
        if kinds:
            yield _by_kind(split, pool, models, kinds)


def _models(findings: Findings, selection: Selection, pool: Pool) -> list[_Model]:
    """The best trial of each chain under the best encoder, the best single model, and the ensemble."""
    single = selection.choice.single
    encoder = next((trial.encoder for trial in findings.finished if trial.id == single), None)
    chains = grouped((trial for trial in findings.finished if trial.encoder == encoder), lambda trial: trial.chain)
    names = {chain: best_of(trials).id for chain, trials in chains.items()} if len(chains) > 1 else {}
    return [
        *(
            _Model(f"{chain_name(chain)} ({name})", pool.probabilities[name].argmax(1), chain)
            for chain, name in names.items()
            if name in pool.probabilities
        ),
        _Model(f"best single ({single})", pool.probabilities[single].argmax(1)),
        _Model("ensemble", selection.choice.ensemble.predict(pool.probabilities)),
    ]


def _turned(long: Table, models: Sequence[_Model], header: Sequence[str], first: Sequence[list[Cell]] = ()) -> Table:
    """As the paper has it: a row for each model, whose counts stand in `long` from its third column on."""
    counts = [long.column(at) for at in range(2, 2 + len(models))]
    rows = [*first, *by_strategy({m.chain: own for m, own in zip(models, counts, strict=True) if m.chain is not None})]
    rows += [["Selected"]] * (len(rows) > len(first))
    rows += [[heading(m.title), *own] for m, own in zip(models, counts, strict=True) if m.chain is None]
    bold = best(rows, *(down(rows, at)[len(first) :] for at in range(1, len(header))), pick=min)
    note = f"{long.note} The fewest errors are in bold.".strip()
    return replace(long, header=header, rows=rows, note=note, bold=bold, long_form=long)


def _by_label(split: str, pool: Pool, models: Sequence[_Model]) -> Table:
    mistakes = list(permutations(range(len(pool.labels)), 2))
    tables = [confusion(pool.gold, model.predictions, len(pool.labels)) for model in models]
    rows: list[list[Cell]] = [
        [pool.labels[true], pool.labels[said], *(int(table[true, said]) for table in tables)] for true, said in mistakes
    ]
    header = ["true", "predicted", *(model.title for model in models)]
    names = _abbreviated(pool.labels)
    key = "; ".join(f"{short}: {label}" for short, label in zip(names, pool.labels, strict=True) if short != label)
    long = Table(f"errors-by-label-{split}", f"Errors by label on {split}", header, rows, key and f"{key}.")
    turned = _turned(long, models, ["predicted label", *(Worded(names[said]) for _, said in mistakes)])
    return replace(turned, above=["True label", *(names[true] for true, _ in mistakes)])


def _abbreviated(labels: Sequence[str]) -> Sequence[str]:
    short = [label[:3].upper() for label in labels]
    return short if len(set(short)) == len(labels) > 2 else labels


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


def _by_kind(split: str, pool: Pool, models: Sequence[_Model], kinds: dict[str, list[int]]) -> Table:
    wrong = [model.predictions != pool.gold for model in models]
    every = {"all pairs": list(range(len(pool.gold)))} | kinds
    rows: list[list[Cell]] = [
        [kind, len(at), *(int(errors[at].sum()) for errors in wrong), float(wrong[-1][at].mean()) if at else None]
        for kind, at in every.items()
    ]
    rules = " ".join(f"{name.capitalize()}: {rule}." for name, (rule, _) in RULES.items() if name in kinds)
    note = rules and f"A pair counts where either side holds the following. {rules}"
    header = ["kind", "pairs", *(model.title for model in models), "ensemble's error rate"]
    long = Table(f"errors-by-kind-{split}", f"Errors by kind of pair on {split}", header, rows, note)
    if len(every) > MOST_TURNED:
        return long
    header = ["kind of pair", *(kind if kind in (*RULES, "all pairs") else Worded(kind) for kind in every)]
    turned = _turned(long, models, header, [["Pairs of this kind", *long.column(1)]])
    return replace(turned, rows=[*turned.rows, ["Its error rate", *long.column(-1)]])
