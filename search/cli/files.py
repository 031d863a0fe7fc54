"""Runs the commands that read data files outside a study, and parses the flags that describe a file."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from nlichain.search.commands.inspect import read_datasets
from nlichain.search.config.options import require_known_roles
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, printable
from nlichain.trainables.data.annotations.votes import agreement
from nlichain.trainables.data.formats.sources import (
    DataSource,
    addresses_in_errors,
    as_data_source,
    keep_downloads,
    single_table,
)
from nlichain.trainables.data.labels import is_number
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.reading.columns import Layout

_EXAMPLES = {"--column": "premise=note", "--label": "0=neutral", "--where": "split=train"}


def data_source(path_or_address: str, downloads: Downloads | None = None) -> DataSource:
    """Convert a FILE argument into a local path or a remote file."""
    return as_data_source(path_or_address, "FILE", downloads or Downloads.of())


def layout_from_flags(arguments: Namespace) -> Layout:
    """Convert the --column, --label and --where flags into a Layout, which says how to read a data file."""
    columns = dict(_split_assignments("--column", arguments.column))
    require_known_roles(columns, "cli")
    labels = dict(_split_assignments("--label", arguments.label))
    where: dict[str, list[str]] = {}
    for column, value in dict.fromkeys(_split_assignments("--where", getattr(arguments, "where", []))):
        where.setdefault(column, []).append(value.strip())
    return Layout(columns, labels, where=where)


def _split_assignments(flag: str, assignments: list[str]) -> list[tuple[str, str]]:
    """Split each `NAME=VALUE` text at its first equals sign."""
    names_and_values = []
    for assignment in assignments:
        name, equals_sign, value = assignment.partition("=")
        if not equals_sign:
            raise InputError(f"{flag} {assignment}: the value needs an equals sign, as in {flag} {_EXAMPLES[flag]}.")
        names_and_values.append((name.strip(), value))
    return names_and_values


def inspect(arguments: Namespace) -> None:
    """Run `nlichain inspect`: print the pairs in data files, their counts, or the results of the data check."""
    datasets = read_datasets([data_source(file) for file in arguments.files], layout_from_flags(arguments))
    if arguments.pairs or (arguments.json and len(datasets) == 1):
        for name, pairs in datasets.items():
            _print_reader_notes(name, pairs)
            if arguments.json:
                print(json.dumps(_counts(pairs)))
            else:
                _print_pairs(pairs if arguments.keep_marks else pairs.stripped())
        return
    # These imports are slow, and printing a file's pairs or counts does not need them.
    from nlichain.search.report.sections.data import data_tables
    from nlichain.search.study.data.check import DataCheck
    from nlichain.trainables.data.audit import audit

    check = DataCheck(key="", audit=audit(datasets, {}))
    if arguments.json:
        counts = {name: _counts(pairs) for name, pairs in datasets.items()}
        print(json.dumps({"files": counts, **asdict(check.audit)}))
        return
    for table in data_tables(check):
        print(printable(table.text()))
    for warning in check.warnings():
        print(printable(f"Warning: {warning}"))
    if any(is_number(label) for pairs in datasets.values() for label in pairs.labels):
        print("Warning: The labels are numbers. To train on them, say what each means with `labels:` or --label.")


def _counts(pairs: PairSet) -> dict[str, Any]:
    labels = {pairs.names[label]: count for label, count in pairs.label_counts.items()}
    return {"pairs": len(pairs), "labels": labels, "skipped": pairs.skipped}


def _print_reader_notes(name: str, pairs: PairSet) -> None:
    """Print to standard error what the reader noticed in a file, such as skipped rows and annotator agreement."""
    notes = [*pairs.notes, *pairs.leaks]
    notes += [f"{count} rows were skipped: {reason}" for reason, count in pairs.skipped.items()]
    if annotator_agreement := agreement(pairs.tallies):
        notes.append(annotator_agreement.describe())
    for note in notes:
        print(printable(f"{name}: {note}"), file=sys.stderr)


def _print_pairs(pairs: PairSet) -> None:
    for pair in pairs.pairs:
        label = pairs.names[pair.label] if pair.label else None
        print(json.dumps({"id": pair.id, "premise": pair.premise, "hypothesis": pair.hypothesis, "label": label}))


def convert_qa(arguments: Namespace) -> None:
    """Run `nlichain convert-qa`: write pairs made from a question-answering dataset, and print their statistics."""
    from nlichain.search.report.table import Table
    from nlichain.trainables.data.qa import convert

    threshold = arguments.threshold
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold}: the value should be between 0 and 1. The default is 0.2.")
    source = data_source(arguments.file)
    with addresses_in_errors(source):
        unfiltered, kept, counts = convert(cast(Path, single_table(source)), arguments.out, threshold)
    keep_downloads(source)
    rows = [[name, value, kept.figures()[name]] for name, value in unfiltered.figures().items()]
    print(Table("", f"Wrote {arguments.out}", ["measure", "raw", f"ROUGE-1 ≥ {threshold:g}"], rows).text())
    for description, count in counts.items():
        print(f"{description}: {count:,}")
