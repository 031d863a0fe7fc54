"""An export's model card."""

from collections.abc import Sequence
from dataclasses import dataclass

from nlichain.ensembling.candidates.candidate import Candidate, FineTuning
from nlichain.ensembling.candidates.kinds import KINDS
from nlichain.ensembling.evaluation.significance import Comparison, Scored, points
from nlichain.ensembling.selection.selector import Selection
from nlichain.ensembling.serving.export import EnsembleConfig, Member
from nlichain.search.config.schema import chain_name
from nlichain.search.report.params import ParamColumns
from nlichain.search.report.table import Ranged, heading, shown
from nlichain.search.study.records import Manifest
from nlichain.trainables.common.metrics import METRIC_NAMES, Metric


@dataclass(frozen=True)
class Single:
    """What is known of a single export."""

    trial: str
    folds: int
    temperature: float  # which its weights hold
    metric: Metric
    on_test: Comparison | None  # the ensemble, and it
    unmeasured: str  # why, if that is None
    differs: tuple[int, int] | None  # where its head was fitted: the labels that this changed, of so many

    @property
    def title(self) -> str:
        return f"the soup of {self.trial}'s {self.folds} fold models" if self.folds > 1 else self.trial

    def sentences(self) -> list[str]:
        said = [f"What it loses against the ensemble is unmeasured: {self.unmeasured}."]
        if (found := self.on_test) is not None:
            gain, scores = (
                found.gain(self.metric),
                [each.estimate(self.metric).value for each in (found.second, found.first)],
            )
            change = f"it {'loses' if gain.value < 0 else 'gains'} {points(abs(gain.value), self.metric)}"
            evidence = f" ({gain.evidence(True)})" * bool(gain.evidence())
            said = [
                f"Its test {METRIC_NAMES[self.metric]} is {scores[0]:.3f}, the ensemble's {scores[1]:.3f}, and the "
                f"majority baseline's {found.first.majority(self.metric):.3f}: against the ensemble "
                f"{change + evidence if gain.value else 'it loses nothing'}."
            ]
        if self.differs:
            said.append(
                "Its head was fitted to merge the checkpoint's labels, which changes {:,} of {:,} predictions.".format(
                    *self.differs
                )
            )
        return said


def _code(text: str) -> str:
    """A user's name as Markdown code, in which it stays text."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "/").split()) + "`"


def _member_row(model: Candidate, config: EnsembleConfig, columns: ParamColumns) -> str:
    fine_tuning = model.fine_tuning
    chain = _code(chain_name(fine_tuning.chain)) if fine_tuning else f"none: it is {KINDS[model.kind].title}"
    params = map(shown, columns.cells(fine_tuning or FineTuning((), {})))
    marks = "stripped" if config.members[model.id].preprocessing.strip_deid else "kept"
    return (
        f"| {' | '.join([model.id, str(config.picks.count(model.id)), _code(model.source), chain, *params, marks])} |"
    )


def _as_ensemble(config: EnsembleConfig) -> list[str]:
    return [
        "Each folder of weights in `members/` is also an ordinary Transformers checkpoint, without the cleaning, the "
        "length limit or the calibration: `nlichain export --single` writes one that has the last two. An untouched "
        "member has its own labels." + " A member is the mean of its folds' probabilities." * _has_folds(config),
    ]


def _has_folds(config: EnsembleConfig) -> bool:
    return any(len(member.checkpoints) > 1 for member in config.members.values())


def _as_checkpoint(member: Member) -> list[str]:
    marks = ", with de-identification marks such as `[** **]` and `___` removed" * member.preprocessing.strip_deid
    return [
        f"Or with Transformers alone. **The caller must do the cleaning:** training saw trimmed text in Unicode "
        f"NFC{marks}. A pipeline applies the limit of {member.preprocessing.max_length} tokens only with "
        "`truncation=True`.",
        "",
        "```python",
        *member.preprocessing.as_code(),
        *("", "", "from transformers import pipeline", ""),
        'classify = pipeline("text-classification", ".", truncation=True)',
        'print(classify({"text": clean("No fever."), "text_pair": clean("The patient is febrile.")}))',
        "```",
        "",
        '`CrossEncoder(".").predict(pairs, apply_softmax=True)` from Sentence Transformers takes cleaned pairs too, '
        "and gives probabilities in the order of the labels above.",
    ]


def _figures(scored: Selection, folds: int | None, single: Single | None) -> list[str]:
    splits = {split: scored.comparisons.get(split) for split in ("dev", "cv", "test")}
    systems: dict[str, list[Scored | None]] = {
        "Ensemble": [found.second if found else None for found in splits.values()],
        "Best single model": [found.first if found else None for found in splits.values()],
    }
    if single:
        systems = {"**This model**": [None, None, single.on_test.second if single.on_test else None], **systems}
    dev = "Out of fold" if folds else "Dev"
    lines = [f"| With 95% intervals | {dev} (flattered by selection) | Cross-validated | Test |", "|---|---|---|---|"]
    for metric in dict.fromkeys((scored.options.metric, "accuracy")):
        rows = {
            name: [shown(Ranged.of(each.estimate(metric)) if each else None) for each in own]
            for name, own in systems.items()
        }
        rows["Majority baseline"] = [shown(each.majority(metric) if each else None) for each in systems["Ensemble"]]
        lines += [f"| {name}, {METRIC_NAMES[metric]} | {' | '.join(cells)} |" for name, cells in rows.items()]
    return ["", "## Figures", "", *lines, "", *(single.sentences() if single else [scored.verdict[1]])]


def model_card(
    manifest: Manifest,
    members: Sequence[Candidate],
    config: EnsembleConfig,
    scored: Selection | None,
    warnings: Sequence[str],
    single: Single | None = None,
) -> str:
    """`scored` is the study's selection with its figures, where those can be had."""
    columns = ParamColumns(model.fine_tuning for model in members if model.fine_tuning)
    header = ["Member", "Weight", "Encoder", "Chain before the target", *map(heading, columns.header)]
    encoders = [encoder for name, encoder in manifest.encoders.items() if name in {model.source for model in members}]
    what = (
        f"a sentence-pair classifier, {single.title}"
        if single
        else f"the {config.operator} of {len(members)} sentence-pair classifiers"
    )
    basis = "the out-of-fold probabilities of single folds' models" if manifest.folds else "dev"
    lines = [
        f"# {_code(manifest.name)}: {what}",
        "",
        "> **Weights can memorise their training text.** If this was trained on patient text, treat it as patient "
        "data: share it only as the data's own agreement allows. It is a research model, not a medical device.",
        "",
        f"Made with nlichain. Labels: {', '.join(map(_code, config.labels))}. Confidences are calibrated on {basis}, "
        f"with temperature {(single or config).temperature:.3g}{', which the weights hold' * bool(single)}. "
        "In this folder:",
        "",
        "    nlichain predict . pairs.csv --out predictions.csv",
        "",
        *(_as_checkpoint(config.members[single.trial]) if single else _as_ensemble(config)),
        "",
        "## Training" if single else "## Members",
        "",
        f"| {' | '.join(header)} | De-identification marks |",
        "|---" * (len(header) + 1) + "|",
        *(_member_row(model, config, columns) for model in members),
        *(_figures(scored, manifest.folds, single) if scored else ()),
    ]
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
    chained = (name for model in members if model.fine_tuning for name in model.fine_tuning.chain)
    lines += [f"- The intermediate set {_code(name)}." for name in dict.fromkeys(chained)]
    return "\n".join([*lines, "- The target set, and any data use agreement that it came with.", ""])
