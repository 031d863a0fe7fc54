"""Builds Tables 7 to 11 of Cengiz, Sert and Yuret (2019) for any study, from the dev scores of its best trials."""

from collections.abc import Iterator, Mapping, Sequence

from nlichain.ensembling.selection.operators import OPERATORS, Ensemble
from nlichain.ensembling.selection.selector import Selection, score_of
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.models import Chain, by_encoder_and_chain, grouped, strips_marks
from nlichain.search.report.table import Cell, DisplayName, Number, Row, Table

_SUBHEADINGS = {0: "", 1: "Two-stage transfer", 2: "Three-stage transfer"}  # by the length of the chain


def by_strategy(cells: Mapping[Chain, Sequence[Cell]]) -> Iterator[list[Cell]]:
    """Yield a table row for each chain of intermediate sets: its name, followed by its cells from `cells`.

    The shortest chains come first. Each length from one set upwards starts with a subheading, which is a row of one
    cell such as `Two-stage transfer`. Chains of three or more sets share one subheading.
    """
    chains = sorted(cells, key=lambda chain: (len(chain), chain))
    for subheading, group in grouped(chains, lambda chain: _SUBHEADINGS.get(len(chain), "Longer chains")).items():
        if subheading:
            yield [subheading]
        for chain in group:
            display = chain_name((*chain, "target")) if chain else "Direct training"
            yield [DisplayName(chain_name(chain), display), *cells[chain]]


def grids(findings: Findings) -> list[Table]:
    """Return the tables of best dev scores: for direct training, for one intermediate set, and for all chains.

    The first two have a row for each encoder. The last covers only the best encoder.
    """
    groups = by_encoder_and_chain(findings.fine_tuned)
    scores = {key: max(map(findings.dev_score, models)) for key, models in groups.items()}
    encoders = list(dict.fromkeys(encoder for encoder, _ in scores))
    score_name = findings.dev_score_name
    note = f"Each cell is the {score_name[0].lower()}{score_name[1:]} of the best trial."

    def grid(name: str, title: str, columns: Mapping[str, Chain]) -> Table:
        rows: list[list[Cell]] = [
            [findings.encoder_name(encoder), *(scores.get((encoder, chain)) for chain in columns.values())]
            for encoder in encoders
            if any((encoder, chain) in scores for chain in columns.values())
        ]
        return Table(name, title, ["encoder", *map(DisplayName, columns)], rows, note)

    one_step_chains = {chain[0]: chain for chain in sorted({chain for _, chain in scores if len(chain) == 1})}
    tables = [
        grid("direct", "Direct training, by encoder", {score_name: ()}),
        grid("two-stage", "Two-stage transfer, by encoder and intermediate set", one_step_chains),
    ]
    best_encoder = findings.best_on_dev(findings.fine_tuned).source
    by_chain = {chain: [score] for (encoder, chain), score in scores.items() if encoder == best_encoder}
    if len(by_chain) > 1:
        title = f"Training strategies with {findings.encoder_name(best_encoder).display}"
        tables.append(Table("strategies", title, ["training strategy", score_name], list(by_strategy(by_chain)), note))
    return [table.with_best_in_bold(per="table") for table in tables]


def marks(findings: Findings) -> Table:
    """Return the table that compares the best trials with de-identification marks kept and with them stripped."""
    rows: list[Row] = []
    for (encoder, chain), models in by_encoder_and_chain(findings.fine_tuned).items():
        groups = grouped(models, strips_marks)
        if len(groups) == 2:
            kept, stripped = (max(map(findings.dev_score, groups[strips])) for strips in (False, True))
            rows.append(
                {
                    "encoder": findings.encoder_name(encoder),
                    "chain": chain_name(chain),
                    "marks kept": kept,
                    "marks stripped": stripped,
                    "gain from stripping": Number(stripped - kept, "+.3f"),
                }
            )
    return Table.of(
        name="marks",
        title="De-identification marks kept or stripped",
        rows=rows,
        note=f"{findings.dev_score_name} is shown for the best trial with each setting.",
    ).with_best_in_bold("marks kept", "marks stripped", per="table")


def equal_weight(findings: Findings, selection: Selection) -> Table:
    """Return the table of dev scores of equal-weight ensembles, with a row per encoder and a column per operator.

    An encoder's ensemble has the best trial of each chain that consists of one intermediate set.
    """
    rows: list[list[Cell]] = []
    for encoder, of_encoder in grouped(findings.fine_tuned, lambda model: model.source).items():
        groups = by_encoder_and_chain(of_encoder)
        sets = {findings.best_on_dev(models).id: chain[0] for (_, chain), models in groups.items() if len(chain) == 1}
        if sets:
            scores = [
                score_of(Ensemble(operator, tuple(sets)), selection.dev, findings.metric) for operator in OPERATORS
            ]
            members = ", ".join(f"{model_id} ({name})" for model_id, name in sets.items())
            rows.append([findings.encoder_name(encoder), members, *scores])
    return Table(
        name="equal-weight",
        title="Equal-weight ensembles of two-stage transfer",
        header=["encoder", "members", *OPERATORS],
        rows=rows,
        note=(
            "The best trials of the chains with one intermediate set are combined with equal weights. "
            f"{findings.dev_score_name} is shown for each operator."
        ),
    ).with_best_in_bold(per="table")
