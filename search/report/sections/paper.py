"""Tables 7 to 11 of Cengiz, Sert and Yuret (2019), for any study. Each figure is that of the best trial, on dev."""

from collections.abc import Iterator, Mapping, Sequence

from nlichain.ensembling.selection.operators import OPERATORS, Ensemble
from nlichain.ensembling.selection.selector import Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.sections.results import best_of, grouped
from nlichain.search.report.table import Cell, Number, Table, Worded, best, down
from nlichain.trainables.common.metrics import score

Chain = tuple[str, ...]
_STAGES = {1: "Two-stage transfer", 2: "Three-stage transfer"}


def by_strategy(cells: Mapping[Chain, Sequence[Cell]]) -> Iterator[list[Cell]]:
    """A row for each chain, the shortest first, under the paper's headings."""
    headed = {"": True}
    for chain in sorted(cells, key=lambda chain: (len(chain), chain)):
        if (title := _STAGES.get(len(chain), "Longer chains") if chain else "") not in headed:
            headed[title] = True
            yield [title]
        yield [Worded(chain_name(chain), chain_name((*chain, "target")) if chain else "Direct training"), *cells[chain]]


def grids(findings: Findings) -> list[Table]:
    cells = grouped(findings.finished, lambda trial: (trial.encoder, trial.chain))
    scores = {cell: best_of(trials).outcome.best.score for cell, trials in cells.items()}
    encoders, figure = list(dict.fromkeys(encoder for encoder, _ in scores)), findings.dev_figure
    note = f"{figure} of the best trial."

    def grid(name: str, title: str, columns: dict[str, Chain]) -> Table:
        rows: list[list[Cell]] = [
            [findings.encoder_name(encoder), *(scores.get((encoder, chain)) for chain in columns.values())]
            for encoder in encoders
            if any((encoder, chain) in scores for chain in columns.values())
        ]
        bold = best(rows, down(rows, *range(1, len(columns) + 1)))
        return Table(name, title, ["encoder", *map(Worded, columns)], rows, note, bold)

    leader = best_of(findings.finished).encoder
    own = list(by_strategy({chain: [value] for (encoder, chain), value in scores.items() if encoder == leader}))
    title = f"Training strategies, from {findings.encoder_name(leader).wording}"
    return [
        grid("direct", "Direct training, by encoder", {figure: ()}),
        grid(
            "two-stage",
            "Two-stage transfer, by encoder and intermediate set",
            {chain[0]: chain for chain in sorted({chain for _, chain in scores if len(chain) == 1})},
        ),
        Table("strategies", title, ["training strategy", figure], own * (len(own) > 2), note, best(own, down(own, 1))),
    ]


def marks(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for (encoder, chain), trials in grouped(findings.finished, lambda trial: (trial.encoder, trial.chain)).items():
        ways = {
            strip: best_of(own).outcome.best.score for strip, own in grouped(trials, lambda t: t.strip_deid).items()
        }
        if len(ways) == 2:
            gain = Number(ways[True] - ways[False], "+.3f")
            rows.append([findings.encoder_name(encoder), chain_name(chain), ways[False], ways[True], gain])
    header = ["encoder", "chain", "marks kept", "marks stripped", "gain from stripping"]
    title, note = "De-identification marks kept or stripped", f"{findings.dev_figure} of the best trial each way."
    return Table("marks", title, header, rows, note, best(rows, down(rows, 2, 3)))


def equal_weight(findings: Findings, selection: Selection) -> Table:
    rows: list[list[Cell]] = []
    for encoder, trials in grouped(findings.finished, lambda trial: trial.encoder).items():
        chains = grouped((trial for trial in trials if len(trial.chain) == 1), lambda trial: trial.chain)
        picks, dev = tuple(best_of(own).id for own in chains.values()), selection.dev
        if picks:
            predictions = [Ensemble(operator, picks).predict(dev.probabilities) for operator in OPERATORS]
            named = ", ".join(f"{pick} ({chain[0]})" for pick, chain in zip(picks, chains, strict=True))
            scores = [score(findings.metric, dev.gold, prediction) for prediction in predictions]
            rows.append([findings.encoder_name(encoder), named, *scores])
    note = f"The best trial of each one-step chain, combined with equal weight. {findings.dev_figure}."
    header, bold = ["encoder", "members", *OPERATORS], best(rows, down(rows, 2, 3, 4))
    return Table("equal-weight", "One-step chains, combined", header, rows, note, bold)
