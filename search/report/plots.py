"""Plots, as SVG to embed, and as PDF and SVG files for a paper."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nlichain.ensembling.selection.selector import Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.findings import Findings
from nlichain.search.report.sections.results import best_of, grouped
from nlichain.search.study.outputs import FIGURE_CREATOR
from nlichain.search.study.records import Trial
from nlichain.trainables.common.metrics import METRIC_NAMES
from nlichain.trainables.hyperparameters import SEARCHABLE

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"]  # safe for colour blindness
MARKERS = "os^Dv<>"
STYLE = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "font.size": 9.5,
    "text.parse_math": False,  # names are text, even with dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "legend.frameon": False,
}
# Without these, the same study gives the same bytes.
_UNSAID = {"svg": ("Date", "Format", "Type"), "pdf": ("Producer", "CreationDate")}


@dataclass
class Plot:
    name: str  # of its files
    title: str
    note: str = ""
    svg: str = ""  # for the page
    files: dict[str, bytes] = field(default_factory=dict)  # by suffix


@contextmanager
def drawing(plot: Plot, height: float = 3.0) -> Iterator[Any]:
    """Axes to draw on. Afterwards `plot` holds the picture."""
    import matplotlib
    from matplotlib.figure import Figure

    # Browsers draw the text, so a glyph that matplotlib's font lacks does no harm.
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": plot.title}), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure = Figure(figsize=(8.4, height), layout="constrained")
        axes = figure.subplots()
        yield axes
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside right upper")
        for suffix, unsaid in _UNSAID.items():
            figure.savefig(
                stream := io.BytesIO(), format=suffix, metadata=dict.fromkeys(unsaid) | {"Creator": FIGURE_CREATOR}
            )
            plot.files[suffix] = stream.getvalue()
            figure.set_layout_engine("none")  # once is enough, and it is most of the time
    svg = re.sub(r"<metadata>.*?</metadata>", "", plot.files["svg"].decode(), count=1, flags=re.DOTALL)
    opening, rest = svg[svg.index("<svg") :].split(">", 1)
    plot.svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", opening) + ' role="img">' + re.sub(r'<g id="[^"]*"', "<g", rest)


def log_axis(axes: Any, values: list[float]) -> None:
    """Plain numbers on a logarithmic x axis, wide enough to hold two round ones: any finer would read alike."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    def tick(value: float, _: int) -> str:
        return f"{value:g}" if value >= 1 else f"{value:.0e}"

    low, high = min(values), max(values)
    margin = max((high / low) ** 0.05, (4.5 * low / high) ** 0.5)
    axes.set(xscale="log", xlim=(low / margin, high * margin))
    steps = (1, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5) if high < 300 * low else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(FuncFormatter(tick))
    axes.xaxis.set_minor_formatter(NullFormatter())


def short(name: str) -> str:
    return name.rstrip("/").rsplit("/")[-1].lstrip("_")[:36]


def greedy_paths(findings: Findings, selection: Selection) -> Plot:
    note = "A ring marks the round that is kept: the earliest with the best score."
    plot = Plot("greedy-paths", "The greedy path of each operator", note)
    with drawing(plot) as axes:
        for path, colour in zip(selection.choice.paths, COLOURS, strict=False):
            axes.plot(range(1, len(path.scores) + 1), path.scores, ".-", color=colour, label=path.operator)
            axes.plot(len(path.best.picks), max(path.scores), "o", ms=12, mfc="none", color=colour)
        axes.axhline(selection.choice.paths[0].scores[0], color="#888", ls=":", label="best single")
        axes.set(xlabel="round", ylabel=f"{findings.dev_name} {METRIC_NAMES[selection.options.metric]}")
    return plot


def cost(findings: Findings, selection: Selection) -> Plot:
    plot = Plot("cost", "Score against inference cost", "Each point gives its number of members.")
    points = selection.frontier
    costs = [findings.cost(set(point.ensemble.members)) for point in points]
    with drawing(plot, 2.7) as axes:
        axes.plot(costs, [point.dev for point in points], "o-", color="#999", label=findings.dev_name.lower())
        if points[0].cv is not None:
            axes.plot(costs, [point.cv for point in points], "s-", color=COLOURS[0], label="cross-validated")
        for x, point in zip(costs, points, strict=True):
            axes.annotate(
                str(len(point.ensemble.members)), (x, point.dev), (0, 6), textcoords="offset points", ha="center"
            )
        axes.margins(y=0.2)
        unit = "seconds for 1,000 pairs, on one worker of this study" if findings.models else "models to run"
        axes.set(xlabel=unit, ylabel=METRIC_NAMES[selection.options.metric], xlim=(0, None))
    return plot


def encoder_by_chain(findings: Findings) -> Plot:
    cells = grouped(findings.finished, lambda trial: (trial.encoder, trial.chain))
    encoders = list(dict.fromkeys(encoder for encoder, _ in cells))
    chains = sorted({chain for _, chain in cells}, key=lambda chain: (len(chain), chain))
    note = "Each dot is a finished trial, and the large one the best. A chain with few may have missed a good rate."
    plot = Plot("encoder-by-chain", "Encoder by chain", note)
    with drawing(plot, 1.0 + 0.22 * len(chains) * (len(encoders) + 1)) as axes:
        for at, encoder in enumerate(encoders):
            style = {"color": COLOURS[at % len(COLOURS)], "ls": "", "marker": MARKERS[at % len(MARKERS)]}
            axes.plot([], [], label=short(encoder), **style)
            for row, chain in enumerate(chains):
                if trials := cells.get((encoder, chain)):
                    y, best = row + 0.8 * ((at + 0.5) / len(encoders) - 0.5), best_of(trials).outcome.best.score
                    axes.plot(
                        [trial.outcome.best.score for trial in trials],
                        np.full(len(trials), y),
                        ms=4,
                        alpha=0.5,
                        **style,
                    )
                    axes.plot(best, y, ms=8, **style)
                    axes.annotate(f"{best:.3f}", (best, y), (8, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(chains)), [chain_name(chain)[:50] for chain in chains])
        axes.margins(x=0.15)
        axes.set(xlabel=findings.dev_figure, ylim=(len(chains) - 0.5, -0.5))
    return plot


def params(findings: Findings) -> list[Plot]:
    """Score against each searched hyperparameter that can be a range."""
    trials = [trial for trial in findings.trials if trial.status in ("finished", "pruned")]
    having = {
        name: [trial for trial in trials if name in trial.params] for name in SEARCHABLE if SEARCHABLE[name].scale
    }
    return [_param(findings, name, own) for name, own in having.items() if own]


def _param(findings: Findings, name: str, trials: list[Trial]) -> Plot:
    encoders, title = list(dict.fromkeys(trial.encoder for trial in trials)), SEARCHABLE[name].title
    note = (
        f"Hollow marks are pruned trials, {'on their first folds' if findings.folds else 'at their best epoch so far'}."
    )
    plot = Plot(name.replace("_", "-"), f"{title.capitalize()} against {findings.metric_name}", note)
    with drawing(plot) as axes:
        for at, (chain, own) in enumerate(sorted(grouped(trials, lambda trial: trial.chain).items())):
            colour = COLOURS[at % len(COLOURS)]
            axes.plot([], [], "o", color=colour, label=chain_name(chain).lstrip("_")[:40])
            for (encoder, status), alike in grouped(own, lambda trial: (trial.encoder, trial.status)).items():
                points = [trial.params[name] for trial in alike], [trial.outcome.best.score for trial in alike]
                marker = MARKERS[encoders.index(encoder) % len(MARKERS)]
                axes.plot(*points, marker, color=colour, mfc=colour if status == "finished" else "none")
        for at, encoder in enumerate(encoders if len(encoders) > 1 else []):
            axes.plot([], [], MARKERS[at % len(MARKERS)], color="#777", label=short(encoder))
        if SEARCHABLE[name].scale == "log":
            log_axis(axes, [float(trial.params[name]) for trial in trials])
        axes.set(xlabel=title, ylabel=findings.dev_figure)
    return plot
