"""Puts the report together."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby

from jinja2 import Environment, StrictUndefined

from nlichain.ensembling.selection.cross_validation import FOLDS, REPEATS
from nlichain.ensembling.selection.selector import Selection
from nlichain.search.report import plots
from nlichain.search.report.findings import Findings
from nlichain.search.report.latex import latex
from nlichain.search.report.options import ReportOptions
from nlichain.search.report.plots import Plot
from nlichain.search.report.sections import paper, results
from nlichain.search.report.sections.advice import Advice, advice
from nlichain.search.report.sections.baseline import baseline_table
from nlichain.search.report.sections.data import data_tables
from nlichain.search.report.sections.errors import error_tables
from nlichain.search.report.sections.prompting import comparison_parts
from nlichain.search.report.sections.suspects import suspect_labels, suspect_parts
from nlichain.search.report.sections.transfer import transfer_parts
from nlichain.search.report.table import Table, heading, shown
from nlichain.search.study.outputs import SUSPECTS
from nlichain.search.tuning.seen import LOUD

SHOWS_DATA = "<!-- This report shows values from the data. -->"


@dataclass(frozen=True)
class Chapter:
    title: str
    parts: Sequence[Table | Plot | Advice | str]


def _reading(findings: Findings, selection: Selection) -> str:
    said = ["Dev flatters the ensemble, because selection maximised it. Intervals come from resampling whole groups."]
    if folds := findings.folds:
        said = [
            f"Here dev is all {len(selection.dev.ids):,} labelled pairs, in {folds} folds: each pair is scored by the "
            "model that did not train on it.",
            *said,
        ]
    if "cv" in selection.comparisons:
        said.append(
            f"The cross-validated figure repeats the whole selection, trials, members and operator, in {REPEATS} "
            f"rounds of {FOLDS} folds of dev, and scores each pair with an ensemble chosen without its group."
        )
        said.append(
            f"It describes models trained on {folds - 1} of the {folds} folds, so it runs a little low for their "
            "average, which is what test scores and `export` ships."
            if folds
            else "That corrects for the selection alone: early stopping and the search saw the same dev set, so it "
            "can still run high."
        )
    return " ".join(said + ["Test labels were scored only after the selection was made."] * bool(selection.test))


def _sections(findings: Findings, options: ReportOptions, suspects: Table | None) -> list[Chapter]:
    sections, selection = [], findings.selection
    if selection and suspects:
        answer: list[Table | str] = [baseline_table(findings), results.headline(findings, selection)]
        sections += [
            Chapter("", [*answer, _reading(findings, selection), results.members(findings, selection)]),
            Chapter("Did transfer help?", transfer_parts(findings)),
            Chapter("What to try next", advice(findings, selection)),
            Chapter("Selection", [plots.greedy_paths(findings, selection)]),
        ]
        if findings.finished:
            compared: list[Table | Plot] = [plots.encoder_by_chain(findings), results.encoder_by_chain(findings)]
            compared += [*paper.grids(findings), *plots.params(findings)]
            sections.append(
                Chapter("Search", [*compared, paper.marks(findings), paper.equal_weight(findings, selection)])
            )
        sections += [
            Chapter("Cost", [plots.cost(findings, selection), results.frontier(findings, selection)]),
            Chapter("Errors", [results.per_class(findings, selection), *error_tables(findings, selection, options)]),
            Chapter("Labels to look at again", suspect_parts(findings, suspects)),
        ]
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
    return found + (findings.check.warnings(leaks=False) if findings.check else [])


def _spans(above: Sequence[str]) -> list[tuple[str, int]]:
    return [(name, len(list(own))) for name, own in groupby(above)]


def render(findings: Findings, options: ReportOptions) -> dict[str, bytes]:
    """By file name: report.html, tables/<name>.csv and .tex, and figures/<name>.pdf and .svg."""
    suspects = suspect_labels(findings, findings.selection, options.with_text) if findings.selection else None
    sections = _sections(findings, options, suspects)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.globals |= {"shown": shown, "heading": heading, "spans": _spans}
    template = environment.from_string(files("nlichain.search.report").joinpath("report.html.j2").read_text("utf-8"))
    warnings = _warnings(findings)
    loud = [each for each in warnings if each.startswith(LOUD)]
    quiet = [each for each in warnings if each not in loud]
    page = template.render(findings=findings, sections=sections, warnings=quiet, loud=loud)
    texts = {"report.html": page if options == ReportOptions() else f"{page}\n{SHOWS_DATA}\n"}
    texts |= {SUSPECTS: suspects.csv()} if suspects else {}
    figures: dict[str, bytes] = {}
    for part in (part for section in sections for part in section.parts):
        if isinstance(part, Table) and part.exported:
            texts |= {f"tables/{part.name}.csv": part.csv(), f"tables/{part.name}.tex": latex(part)}
        elif isinstance(part, Plot):
            figures |= {f"figures/{part.name}.{suffix}": data for suffix, data in part.files.items()}
    return {name: text.encode() for name, text in texts.items()} | figures
