"""What to try next, from what the study saw on dev. Test labels have no say in it."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from nlichain.ensembling.selection.selector import Selection
from nlichain.search.report.findings import Findings
from nlichain.search.report.sections.results import best_of
from nlichain.search.study.records import Manifest, Trial

EDGE = 0.15  # of a range of rates, on its logarithmic scale
CLEARLY = 0.01  # better than every trial away from the edge
MANY_CUT = 0.05  # of the training pairs
Change = tuple[str, dict[str, object], bool]  # what was seen, the keys' new values, and whether it is another study


@dataclass(frozen=True)
class Advice:
    saw: str
    changes: dict[str, object]
    command: str


def advice(findings: Findings, selection: Selection) -> list[Advice]:
    """Searched keys are preferred to fixed ones, since they leave the intermediate stages as they are."""
    if (manifest := findings.manifest) is None or not findings.finished:
        return []
    found = (
        *_last_epoch(findings.finished),
        *_rate_on_edge(findings, manifest),
        *_never_predicted(selection, manifest),
        *_many_cut(findings, manifest),
    )
    return [Advice(saw, changes, run_command(findings, another)) for saw, changes, another in found]


def run_command(findings: Findings, another: bool) -> str:
    """To run the changed study: in its own folder, or if it is then another study, in a new one."""
    manifest, out = findings.manifest, findings.new_folder if another else findings.folder
    assert manifest is not None
    cache = manifest.cache or (findings.folder if another else None)
    places = f"out={out!r}" + f", cache={cache!r}" * bool(cache)
    if manifest.study_file is None:
        return f"nlichain.run_study(study, {places})  # the dict, with those changes"
    if findings.has_frames:
        copy = f"# With the edited study.yaml copied into the new folder {out!r}:\n" * another
        return f"{copy}nlichain.fit(..., {places})  # with the same rows as before"
    study = manifest.study_file or "STUDY"
    return shlex.join(["nlichain", "run", study, "--out", out, *(["--cache", cache] if cache else [])])


def _last_epoch(trials: list[Trial]) -> Iterator[Change]:
    if any(trial.cut_to or trial.outcome.peak_index + 1 < len(trial.outcome.epochs) for trial in trials):
        return
    longer = 2 * max(len(trial.outcome.epochs) for trial in trials)
    saw = "Every trial peaked at its last epoch, so a longer schedule may do better."
    yield saw, {"search.max_epochs": f"[{longer}]"}, True


def _rate_on_edge(findings: Findings, manifest: Manifest) -> Iterator[Change]:
    space, best = manifest.space["search.learning_rate"], best_of(findings.finished)
    low, high = (space["low"], space["high"]) if isinstance(space, dict) else (min(space), max(space))
    reach = EDGE * math.log(high / low) * isinstance(space, dict)
    for edge, side, beyond in ((low, "lower", low / 3), (high, "upper", high * 3)):
        alike = [trial for trial in findings.trials if trial.encoder == best.encoder and trial.outcome.epochs]
        inner = [trial for trial in alike if abs(math.log(float(trial.params["learning_rate"]) / edge)) > reach]
        if not inner or best.outcome.best.score - best_of(inner).outcome.best.score < CLEARLY:
            continue
        if isinstance(space, dict):
            wider = f"{{low: {min(low, float(f'{beyond:.2g}'))}, high: {max(high, float(f'{beyond:.2g}'))}}}"
        else:
            wider = str([*space, float(f"{beyond:.2g}")])
        more = len(findings.trials) + max(2, len(findings.trials) // 2)
        saw = f"The best learning rate, {best.params['learning_rate']:.2g}, lies on the {side} edge of those searched."
        yield saw, {"search.learning_rate": wider, "search.trials": more}, False


def _never_predicted(selection: Selection, manifest: Manifest) -> Iterator[Change]:
    dev = selection.dev
    predicted = set(selection.choice.ensemble.predict(dev.probabilities).tolist())
    if missed := [dev.labels[label] for label in sorted(set(dev.gold.tolist()) - predicted)]:
        weights = manifest.space.get("search.class_weights") or [manifest.identity.get("training.class_weights")]
        changes: dict[str, object] = {} if weights == ["balanced"] else {"search.class_weights": "[balanced]"}
        changes |= {} if manifest.metric == "macro_f1" else {"metric": "macro_f1"}
        if changes:
            yield f"On dev, the selection never predicts {' or '.join(missed)}.", changes, True


def _many_cut(findings: Findings, manifest: Manifest) -> Iterator[Change]:
    if findings.check is None:
        return
    name, length = best_of(findings.finished).encoder, manifest.identity["training.max_length"]
    share = findings.check.cuts.get(name, {}).get("train", 0) / findings.check.audit.profiles[0].pairs
    if share >= MANY_CUT and (longer := min(2 * length, manifest.encoders[name].positions)) > length:
        yield f"{share:.0%} of the training pairs were cut to {length} tokens.", {"training.max_length": longer}, True
