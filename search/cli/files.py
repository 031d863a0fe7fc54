"""Commands that take a data file."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from nlichain.search.commands.inspect import check_sets, read_sets
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, printable
from nlichain.trainables.data.annotations.votes import agreement
from nlichain.trainables.data.formats.sources import DataSource, as_part, one_place
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.reading.columns import ROLES, Layout

EXAMPLES = {"--column": "premise=note", "--label": "0=neutral", "--where": "split=train"}


def data_file(text: str, downloads: Downloads | None = None) -> DataSource:
    return as_part(text, "FILE", downloads or Downloads.of())


def layout_of(arguments: Namespace) -> Layout:
    def parsed(flag: str, values: list[str]) -> list[tuple[str, str]]:
        if wrong := [value for value in values if "=" not in value]:
            raise InputError(f"{flag} {wrong[0]}: needs an equals sign, as in {flag} {EXAMPLES[flag]}.")
        return [(name.strip(), value) for name, value in (each.split("=", 1) for each in values)]

    columns = dict(parsed("--column", arguments.column))
    if unknown := set(columns) - set(ROLES):
        raise InputError(f"--column {min(unknown)}: is no role. The roles are {', '.join(ROLES)}.")
    where: dict[str, list[str]] = {}
    for column, value in dict.fromkeys(parsed("--where", getattr(arguments, "where", []))):
        where.setdefault(column, []).append(value.strip())
    return Layout(columns, dict(parsed("--label", arguments.label)), where=where)


def _counts(pairs: PairSet) -> dict[str, Any]:
    labels = {pairs.names[label]: count for label, count in pairs.label_counts.items()}
    return {"pairs": len(pairs), "labels": labels, "skipped": pairs.skipped}


def inspect(arguments: Namespace) -> None:
    sets = read_sets([data_file(each) for each in arguments.files], layout_of(arguments))
    if arguments.pairs or (arguments.json and len(sets) == 1):
        for name, pairs in sets.items():
            skipped = [f"{count} rows skipped: {reason}" for reason, count in pairs.skipped.items()]
            votes = [agreed.describe()] if (agreed := agreement(pairs.tallies)) else []
            sys.stderr.writelines(
                printable(f"{name}: {note}\n") for note in (*pairs.notes, *pairs.leaks, *skipped, *votes)
            )
            if arguments.json:
                print(json.dumps(_counts(pairs)))
                continue
            for pair in (pairs if arguments.keep_marks else pairs.stripped()).pairs:
                label = pair.label and pairs.names[pair.label]
                print(
                    json.dumps({"id": pair.id, "premise": pair.premise, "hypothesis": pair.hypothesis, "label": label})
                )
        return
    from nlichain.search.report.sections.data import data_tables

    check, warnings = check_sets(sets)
    if arguments.json:
        print(json.dumps({"files": {name: _counts(pairs) for name, pairs in sets.items()}, **asdict(check.audit)}))
        return
    for line in (*(table.text() for table in data_tables(check)), *(f"Warning: {text}" for text in warnings)):
        print(printable(line))


def convert_qa(arguments: Namespace) -> None:
    from nlichain.search.report.table import Table
    from nlichain.trainables.data.qa import convert

    if not 0 <= arguments.threshold <= 1:
        raise InputError(f"--threshold {arguments.threshold}: ROUGE-1 lies between 0 and 1. The default is 0.2.")
    raw, kept, counts = convert(cast(Path, one_place(data_file(arguments.file))), arguments.out, arguments.threshold)
    rows = [[name, value, kept.figures()[name]] for name, value in raw.figures().items()]
    print(Table("", f"Wrote {arguments.out}", ["measure", "raw", f"ROUGE-1 ≥ {arguments.threshold:g}"], rows).text())
    for what, count in counts.items():
        print(f"{what}: {count:,}")
