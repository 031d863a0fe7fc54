"""Puts the report together."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from nlichain.ensembling.selection import Selection
from nlichain.ensembling.validation import FOLDS, REPEATS
from nlichain.search.report import plots, results
from nlichain.search.report.advice import Advice, advice
from nlichain.search.report.baseline import baseline_table
from nlichain.search.report.data import data_tables
from nlichain.search.report.errors import error_tables
from nlichain.search.report.findings import Findings
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.plots import Plot
from nlichain.search.report.prompting import comparison_parts
from nlichain.search.report.table import Table, shown
from nlichain.search.tuning.seen import LOUD

SHOWS_DATA = "<!-- This report shows values from the data. -->"


@dataclass(frozen=True)
class Chapter:
    title: str
    parts: Sequence[Table | Plot | Advice | str]


def _answer(findings: Findings, selection: Selection) -> Chapter:
    reading = (
        "Dev flatters the ensemble, because selection maximised it. Intervals come from resampling whole groups."
        + (
            f" The cross-validated figure repeats the whole selection, members and operator, in {REPEATS} rounds of "
            f"{FOLDS} folds of dev, and scores each pair with an ensemble chosen without its group. That corrects for "
            "the selection alone: early stopping and the search saw the same dev set, so it can still run high."
            if "cv" in selection.comparisons
            else ""
        )
        + (" Test labels were scored only after the selection was made." if selection.test else "")
    )
    return Chapter(
        "", [baseline_table(findings), results.headline(selection), reading, results.members(findings, selection)]
    )


def _sections(findings: Findings, options: ReportOptions) -> list[Chapter]:
    sections, selection = [], findings.selection
    if selection:
        sections += [_answer(findings, selection), Chapter("What to try next", advice(findings, selection))]
        sections.append(Chapter("Selection", [plots.greedy_paths(findings, selection)]))
        if findings.finished:
            compared: list[Table | Plot] = [
                plots.encoder_by_chain(findings),
                results.encoder_by_chain(findings),
                *plots.params(findings),
            ]
            sections.append(
                Chapter("Search", [*compared, results.marks(findings), results.equal_weight(findings, selection)])
            )
        sections.append(Chapter("Cost", [plots.cost(findings, selection), results.frontier(findings, selection)]))
        sections.append(Chapter("Errors", list(error_tables(findings, selection, options))))
    sections.append(Chapter("Prompt or fine-tune?", comparison_parts(findings)))
    if findings.check:
        sections.append(Chapter("Data check", data_tables(findings.check)))
    sections.append(Chapter("Everything that was trained", results.stages(findings)))
    filled = [Chapter(s.title, [p for p in s.parts if not isinstance(p, Table) or p.rows]) for s in sections]
    return [section for section in filled if section.parts]


def _warnings(findings: Findings) -> list[str]:
    found = findings.warnings + [f"{prefix.title}: {flag}" for prefix in findings.prefixes for flag in prefix.flags]
    if failed := sum(trial.status == "failed" for trial in findings.trials):
        found.append(f"{failed} of {len(findings.trials)} trials failed; the last table gives the reasons")
    if unfinished := sum(trial.status == "running" for trial in findings.trials):
        found.append(f"{unfinished} trials are unfinished; run the study again to finish them")
    return found + (findings.check.warnings() if findings.check else [])


def render(findings: Findings, options: ReportOptions) -> dict[str, str]:
    """File name -> text: report.html, and tables/<name>.csv and .tex."""
    sections = _sections(findings, options)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files("nlichain.search.report").joinpath("report.html.j2").read_text("utf-8"))
    warnings = _warnings(findings)
    loud = [each for each in warnings if each.startswith(LOUD)]
    quiet = [each for each in warnings if each not in loud]
    page = template.render(findings=findings, sections=sections, warnings=quiet, loud=loud, shown=shown)
    written = {"report.html": page if options == ReportOptions() else f"{page}\n{SHOWS_DATA}\n"}
    for table in (part for section in sections for part in section.parts if isinstance(part, Table) and part.exported):
        written |= {f"tables/{table.name}.csv": table.csv(), f"tables/{table.name}.tex": table.latex()}
    return written
