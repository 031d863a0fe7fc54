"""Counts errors by label and by kind of pair, like Tables 12 and 13 of Cengiz, Sert and Yuret (2019)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from nlichain.ensembling.evaluation.scores import Scored
from nlichain.ensembling.selection.selector import Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.models import Chain, by_encoder_and_chain, rows_by_value
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.sections.paper import by_strategy
from nlichain.search.report.table import Cell, DisplayName, Table, format_heading
from nlichain.trainables.common.split_names import SCORED, TEST
from nlichain.trainables.data.pair_kinds import RULES

MAX_LABELS = 4  # with more labels, the table of errors by label is omitted
MAX_VALUES = 30  # a column's rarer values are counted together
MAX_KINDS_AS_COLUMNS = 10  # with more kinds of pair, each gets a row instead of a column
Kinds = dict[str, list[int]]  # for each kind of pair, the rows of the split that are of that kind


@dataclass(frozen=True)
class _ListedModel:
    """A model whose errors are counted. `chain` is set if it is listed as the best trial of that chain."""

    title: str
    scored: Scored
    chain: Chain | None = None


def error_tables(findings: Findings, selection: Selection, options: ReportOptions) -> Iterator[Table]:
    """Yield the confusion matrix, and the errors by label and by kind of pair (such as negation), for dev and test."""
    ensembles = {split: ensemble for split, ensemble in selection.ensemble_by_split.items() if split in SCORED}
    options.check_categories(pair_id for ensemble in ensembles.values() for pair_id in ensemble.pool.ids)
    for split, ensemble in ensembles.items():
        models = _listed_models(findings, selection, split)
        yield _confusion(split, ensemble)
        if len(ensemble.pool.labels) <= MAX_LABELS:
            yield _by_label(split, ensemble.pool.labels, models)
        if kinds := _kinds_of_pair(findings, selection, options, split):
            yield _by_kind(split, models, kinds)


def _listed_models(findings: Findings, selection: Selection, split: str) -> list[_ListedModel]:
    """Return the models whose errors are counted. The last two are the best single model and the ensemble.

    Before them comes the best trial of each chain, among the trials that use the best single model's encoder.
    """
    single = findings.candidates[selection.choice.single]
    groups = by_encoder_and_chain(model for model in findings.fine_tuned if model.source == single.source)
    listed = []
    if single.fine_tuning and len(groups) > 1:
        for (_, chain), models in groups.items():
            best = findings.best_on_dev(models)
            if split in best.predictions:
                listed.append(_ListedModel(f"{chain_name(chain)} ({best.id})", findings.scored(best, split), chain))
    return [
        *listed,
        _ListedModel(f"best single ({single.id})", selection.single_by_split[split]),
        _ListedModel("ensemble", selection.ensemble_by_split[split]),
    ]


def _confusion(split: str, ensemble: Scored) -> Table:
    title = f"The ensemble's confusion matrix on {split}"
    return confusion_table(f"confusion-{split}", title, ensemble.pool.labels, ensemble.confusion().tolist())


def confusion_table(name: str, title: str, labels: Sequence[str], matrix: list[list[int]]) -> Table:
    """Return the table of a confusion matrix [true label, predicted label]."""
    return Table(
        name=name,
        title=title,
        header=[DisplayName("true \\ predicted", "True label"), *map(DisplayName, labels), "errors"],
        rows=[[labels[index], *counts, sum(counts) - counts[index]] for index, counts in enumerate(matrix)],
        group_header=["", *["Predicted label"] * len(labels), ""],
    )


def _by_label(split: str, labels: Sequence[str], models: Sequence[_ListedModel]) -> Table:
    mistakes = list(permutations(range(len(labels)), 2))
    matrices = [model.scored.confusion() for model in models]
    names = _abbreviated(labels)
    table = Table(
        name=f"errors-by-label-{split}",
        title=f"Errors by label on {split}",
        header=["true", "predicted", *(model.title for model in models)],
        rows=[
            [labels[true], labels[predicted], *(int(matrix[true, predicted]) for matrix in matrices)]
            for true, predicted in mistakes
        ],
        note=" ".join(f"{name} is {label}." for name, label in zip(names, labels, strict=True) if name != label),
    )
    table = _transposed(table, models, ["predicted label", *(DisplayName(names[label]) for _, label in mistakes)])
    return replace(table, group_header=["True label", *(names[true] for true, _ in mistakes)])


def _abbreviated(labels: Sequence[str]) -> Sequence[str]:
    """Return three or more labels as their first three letters, unless that makes two of them equal."""
    names = [label[:3].upper() for label in labels]
    return names if len(labels) > 2 and len(set(names)) == len(labels) else labels


def _kinds_of_pair(findings: Findings, selection: Selection, options: ReportOptions, split: str) -> Kinds:
    """Return the rows of each kind of pair: built-in kinds such as negation, and those from --by and --categories."""
    kinds = dict(findings.slices[split].features) if split in findings.slices else {}
    pairs = findings.corpus.splits[split].pairs if findings.corpus else []
    for index, column in enumerate(options.by):
        kinds |= _kinds_from_column(column, [pair.extra[index] for pair in pairs])
    ids = selection.comparisons[split].second.pool.ids
    categories = options.category_rows
    # Ids are often row numbers. If an id of the file is in both splits, the file is taken to describe dev.
    if split == TEST and categories.keys() & set(ids) & set(selection.dev.ids):
        return kinds
    for column in next(iter(categories.values()), {}):
        kinds |= _kinds_from_column(column, [categories.get(pair_id, {}).get(column, "") for pair_id in ids])
    return kinds


def _kinds_from_column(column: str, cells: list[str]) -> Kinds:
    """Return the rows that have each of a column's most frequent values, and the rows that have any other value.

    `cells` holds the column's value in each row of the split.
    """
    rows = rows_by_value(cells)
    ranked = list(filter(None, rows))
    kinds = {f"{column}: {value}": rows[value] for value in ranked[:MAX_VALUES]}
    if others := ranked[MAX_VALUES:]:
        kinds[f"{column}: {len(others)} other values"] = [row for value in others for row in rows[value]]
    return kinds


def _by_kind(split: str, models: Sequence[_ListedModel], kinds: Kinds) -> Table:
    wrong = [model.scored.wrong[0] for model in models]
    kinds = {"all pairs": list(range(len(wrong[0])))} | kinds
    rows: list[list[Cell]] = []
    for kind, pairs in kinds.items():
        errors = [int(is_wrong[pairs].sum()) for is_wrong in wrong]
        rows.append([kind, len(pairs), *errors, errors[-1] / len(pairs) if pairs else None])
    rules = " ".join(f"{name.capitalize()}: {rule}." for name, (rule, _) in RULES.items() if name in kinds)
    note = f"A pair is of a kind if its premise or hypothesis contains the following. {rules}" if rules else ""
    header = ["kind", "pairs", *(model.title for model in models), "ensemble's error rate"]
    table = Table(f"errors-by-kind-{split}", f"Errors by kind of pair on {split}", header, rows, note)
    if len(kinds) > MAX_KINDS_AS_COLUMNS:
        return table
    header = ["kind of pair", *(kind if kind in (*RULES, "all pairs") else DisplayName(kind) for kind in kinds)]
    transposed = _transposed(table, models, header, [["Pairs of this kind", *table.column(1)]])
    return replace(transposed, rows=[*transposed.rows, ["Ensemble's error rate", *table.column(-1)]])


def _transposed(
    table: Table, models: Sequence[_ListedModel], header: Sequence[str], first_rows: Sequence[list[Cell]] = ()
) -> Table:
    """Return a table of error counts with its axes swapped, so that each model is a row and no longer a column.

    Each chain's best trial comes first, shortest chain first. The best single model and the ensemble follow. The CSV
    file keeps the original layout.

    Args:
        table: A table with a column of error counts for each model, starting at its third column.
        models: The models of those columns, in the same order.
        header: The new table's header.
        first_rows: Rows to put above the models.
    """
    columns = [(model, table.column(index)) for index, model in enumerate(models, 2)]
    chains = {model.chain: counts for model, counts in columns if model.chain is not None}
    rows = [*first_rows, *by_strategy(chains)]
    if chains:
        rows.append(["Selected"])
    rows += [[format_heading(model.title), *counts] for model, counts in columns if model.chain is None]
    note = f"{table.note} The lowest count in each column is in bold.".strip()
    transposed = replace(table, header=header, rows=rows, note=note, csv_table=table)
    return transposed.with_best_in_bold(rows=range(len(first_rows), len(rows)), pick=min)
