"""Assembles the report's sections, and renders the page, the table files and the figure files."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby

from jinja2 import Environment, StrictUndefined

from nlichain.ensembling.selection.cross_validation import FOLDS, REPEATS
from nlichain.ensembling.selection.selector import CV, Selection
from nlichain.search.report import plots
from nlichain.search.report.findings import Findings
from nlichain.search.report.latex import latex
from nlichain.search.report.models import describe_training
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.plots import Plot
from nlichain.search.report.sections import history, paper, results
from nlichain.search.report.sections.advice import Advice, advice
from nlichain.search.report.sections.baseline import baseline_table
from nlichain.search.report.sections.data import data_tables
from nlichain.search.report.sections.errors import error_tables
from nlichain.search.report.sections.prompting import comparison_parts
from nlichain.search.report.sections.suspects import suspect_labels, suspect_parts
from nlichain.search.report.sections.transfer import transfer_parts
from nlichain.search.report.table import Table, format_cell, format_heading
from nlichain.search.study.outputs import SUSPECTS
from nlichain.search.tuning.seen import LOUD

SHOWS_DATA = "<!-- This report shows values from the data. -->"
Part = Table | Plot | Advice | str


@dataclass(frozen=True)
class Section:
    """A section of the page. A part that is a string is a paragraph."""

    title: str
    parts: Sequence[Part]


def render(findings: Findings, options: ReportOptions) -> dict[str, bytes]:
    """Return the report's files by name: report.html, tables/NAME.csv and .tex, and figures/NAME.pdf and .svg."""
    suspects = suspect_labels(findings, findings.selection, options.with_text) if findings.selection else None
    sections = _sections(findings, options, suspects)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.globals |= {"format_cell": format_cell, "format_heading": format_heading, "spans": _spans}
    template = environment.from_string(files("nlichain.search.report").joinpath("report.html.j2").read_text("utf-8"))
    warnings = _warnings(findings)
    page = template.render(
        findings=findings,
        title=_title(findings),
        sections=sections,
        severe_warnings=[warning for warning in warnings if warning.startswith(LOUD)],
        warnings=[warning for warning in warnings if not warning.startswith(LOUD)],
    )
    texts = {"report.html": page if options == ReportOptions() else f"{page}\n{SHOWS_DATA}\n"}
    if suspects:
        texts[SUSPECTS] = suspects.csv()
    figures: dict[str, bytes] = {}
    for part in (part for section in sections for part in section.parts):
        if isinstance(part, Table) and part.exported:
            texts |= {f"tables/{part.name}.csv": part.csv(), f"tables/{part.name}.tex": latex(part)}
        elif isinstance(part, Plot):
            figures |= {f"figures/{part.name}.{suffix}": data for suffix, data in part.files.items()}
    return {name: text.encode() for name, text in texts.items()} | figures


def _title(findings: Findings) -> str:
    """Return the page's heading, which names the selected models."""
    if findings.selection is None:
        return findings.name
    ensemble = findings.selection.choice.ensemble
    if len(ensemble.members) > 1:
        return f"The {ensemble.operator} of {len(ensemble.members)} models: {', '.join(sorted(ensemble.members))}"
    model = findings.candidates[ensemble.picks[0]]
    return f"One model: {model.id}" if model.fine_tuning else f"One model: {model.id} ({describe_training(model)})"


def _sections(findings: Findings, options: ReportOptions, suspects: Table | None) -> list[Section]:
    """Return the page's sections in order, without empty tables or empty sections."""
    sections = []
    selection = findings.selection
    if selection and suspects:
        overview: list[Part] = [
            baseline_table(findings, selection),
            results.headline(findings, selection),
            _explain_scores(findings, selection),
            results.members(findings, selection),
        ]
        sections += [
            Section("", overview),
            Section("Did transfer help?", transfer_parts(findings)),
            Section("What to try next", advice(findings, selection)),
            Section("Selection", [plots.greedy_paths(findings, selection)]),
        ]
        if findings.fine_tuned:
            search: list[Part] = [
                plots.encoder_by_chain(findings),
                results.encoder_by_chain(findings),
                *paper.grids(findings),
                *plots.hyperparameters(findings),
                paper.marks(findings),
                paper.equal_weight(findings, selection),
            ]
            sections.append(Section("Search", search))
        sections += [
            Section("Cost", [plots.cost(findings, selection), results.frontier(findings, selection)]),
            Section("Errors", [results.per_class(selection), *error_tables(findings, selection, options)]),
            Section("Labels to review", suspect_parts(findings, suspects)),
        ]
    sections.append(Section("Prompt or fine-tune?", comparison_parts(findings)))
    if findings.check:
        sections.append(Section("Data check", data_tables(findings.check)))
    sections.append(Section("Everything that was trained", history.history_tables(findings)))
    filled = [
        Section(section.title, [part for part in section.parts if not isinstance(part, Table) or part.rows])
        for section in sections
    ]
    return [section for section in filled if section.parts]


def _explain_scores(findings: Findings, selection: Selection) -> str:
    """Return the paragraph that says how each of the main scores was measured, and how it is biased."""
    sentences = []
    folds = findings.folds
    if folds:
        sentences.append(
            f"In this study, dev is all {len(selection.dev.ids):,} labelled pairs outside the test split, in {folds} "
            "folds. Each pair is scored by the fold model that did not train on it."
        )
    sentences.append(
        "The dev score is optimistically biased, because selection maximised it. The intervals come from a jackknife "
        "that leaves out one group of pairs at a time."
    )
    if CV in selection.comparisons:
        sentences.append(
            f"The cross-validated score repeats the selection of members and operator in {REPEATS} rounds of "
            f"{FOLDS}-fold cross-validation on dev, so each pair is scored by an ensemble selected without its group."
        )
        if folds:
            sentences.append(
                f"It measures models that trained on {folds - 1} of the {folds} folds. The test score and the export "
                "use the average of those models, which usually scores slightly higher."
            )
        else:
            sentences.append(
                "That removes only the bias of selection. Early stopping and the search used the same dev pairs, so "
                "the cross-validated score can still be too high."
            )
    if selection.test:
        sentences.append("The test split was scored only after the selection was made.")
    return " ".join(sentences)


def _warnings(findings: Findings) -> list[str]:
    """Return the study's warnings, followed by those that appear only on the page."""
    warnings = findings.warnings + [f"{prefix.title}: {flag}" for prefix in findings.prefixes for flag in prefix.flags]
    statuses = [trial.status for trial in findings.trials]
    if n_failed := statuses.count("failed"):
        warnings.append(f"{n_failed} of {len(statuses)} trials failed. The table of trials gives the reasons.")
    if n_unfinished := statuses.count("running"):
        warnings.append(f"{n_unfinished} trials are unfinished. Run the study again to finish them.")
    return warnings + (findings.check.warnings(leaks=False) if findings.check else [])


def _spans(group_header: Sequence[str]) -> list[tuple[str, int]]:
    """Return each run of equal headings as (heading, number of columns)."""
    return [(name, len(list(run))) for name, run in groupby(group_header)]
