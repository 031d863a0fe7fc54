"""An export's model card."""

from collections.abc import Sequence
from typing import Any

from nlichain.ensembling.export import EnsembleConfig
from nlichain.ensembling.selection import Selection
from nlichain.search.config.schema import chain_name
from nlichain.search.report.params import ParamColumns
from nlichain.search.report.table import shown
from nlichain.search.storage.records import Manifest, Trial


def _code(text: str) -> str:
    """A user's name as Markdown code, in which it stays text."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "/").split()) + "`"


def _figure(figures: dict[str, Any], key: str) -> str:
    value, interval = figures.get(key), figures.get(f"{key}_interval")
    return "–" if value is None else f"{value:.3f}" + (" ({:.3f} to {:.3f})".format(*interval) if interval else "")


def _history(trial: Trial) -> str:
    return "none, nor the target: it is untouched" if trial.untouched else _code(chain_name(trial.chain))


def model_card(
    manifest: Manifest,
    trials: Sequence[Trial],
    config: EnsembleConfig,
    scored: Selection | None,
    warnings: Sequence[str],
) -> str:
    """`scored` is the exported selection with its figures, where those can be had."""
    trials = [trial for trial in trials if trial.id in config.members]
    columns = ParamColumns(trials)
    header = ["Member", "Weight", "Encoder", "Chain before the target", *map(str.capitalize, columns.header)]
    encoders = [manifest.encoders[name] for name in dict.fromkeys(trial.encoder for trial in trials)]
    lines = [
        f"# {_code(manifest.name)}: the {config.operator} of {len(trials)} sentence-pair classifiers",
        "",
        "> **Weights can memorise their training text.** If this was trained on patient text, treat it as patient "
        "data: share it only as the data's own agreement allows. It is a research model, not a medical device.",
        "",
        f"Made with nlichain. Labels: {', '.join(map(_code, config.labels))}. Confidences are calibrated on dev, with "
        f"temperature {config.temperature:.3g}.",
        "",
        "    nlichain predict THIS_FOLDER pairs.csv --out predictions.csv",
        "",
        "Each folder in `members/` is also an ordinary Transformers checkpoint. An untouched one has its own labels.",
        "",
        "## Members",
        "",
        f"| {' | '.join(header)} | De-identification marks |",
        "|---" * (len(header) + 1) + "|",
        *(
            f"| {t.id} | {config.picks.count(t.id)} | {_code(t.encoder)} | {_history(t)} | "
            f"{' | '.join(map(shown, columns.cells(t)))} | {'stripped' if t.strip_deid else 'kept'} |"
            for t in trials
        ),
    ]
    if scored is not None:
        summary = scored.summary()
        lines += [
            "",
            "## Figures",
            "",
            "| With 95% intervals | Dev (flattered by selection) | Cross-validated | Test |",
        ]
        lines.append("|---|---|---|---|")
        for metric in dict.fromkeys((summary["metric"], "accuracy")):
            for name, own in (("Ensemble", summary["ensemble"]), ("Best single model", summary["best_single"])):
                configs = " | ".join(_figure(own, f"{split}_{metric}") for split in ("dev", "cv", "test"))
                lines.append(f"| {name}, {metric} | {configs} |")
        lines += ["", summary["verdict"]["sentence"]]
    if warnings:
        lines += ["", "## Warnings", "", *(f"- {_code(warning)}" for warning in warnings)]
    lines += [
        "",
        "## Licences to check",
        "",
        "These weights derive from each of the following, whose terms may bind them.",
        "",
    ]
    for encoder in encoders:
        revision = f" at {encoder.commit}" if encoder.commit else ""
        stated = f"its card states {encoder.licence}" if encoder.licence else "it states no licence"
        lines.append(f"- The encoder {_code(encoder.name)}{revision}: {stated}.")
    lines += [f"- The intermediate set {_code(name)}." for name in dict.fromkeys(n for t in trials for n in t.chain)]
    return "\n".join([*lines, "- The target set, and any data use agreement that it came with.", ""])
