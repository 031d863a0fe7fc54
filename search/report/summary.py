"""Builds summary.json, which gives a study's results to programs."""

from itertools import product
from typing import Any

from nlichain.ensembling.selection.baselines import baselines_of
from nlichain.ensembling.selection.selector import Options
from nlichain.search.report.findings import Findings
from nlichain.search.report.outcome import NO_MODEL
from nlichain.search.report.sections.results import zero_shot_rows
from nlichain.search.report.sections.transfer import transfer_rows
from nlichain.search.study.records import Trial
from nlichain.trainables.common.split_names import SCORED

FORMAT = 1


def summarise(findings: Findings) -> dict[str, Any]:
    """Return the contents of summary.json. docs/formats.md describes its keys."""
    selected = findings.selection.summary() if findings.selection else {"best_single": None, "ensemble": None}
    return {
        "format": FORMAT,
        "name": findings.name,
        "outcome": findings.outcome.summary() if findings.outcome else NO_MODEL._asdict(),
        "baselines": _baseline_rows(findings),
        "trials": [_trial_row(trial, findings.metric) for trial in findings.trials if trial.status != "running"],
        "intermediate_stages_trained": sum(prefix.times_trained for prefix in findings.prefixes),
        "folds": findings.folds,
        **selected,
        "seen": len(findings.candidates.seen) or (0 if findings.candidates.knows_seen else None),
        "revision": findings.manifest.revision if findings.manifest else None,
        "since_last_revision": findings.since_last_revision and findings.since_last_revision.summary(),
        "transfer": transfer_rows(findings),
        "zero_shot": zero_shot_rows(findings),
        "warnings": findings.warnings,
        "prompting": findings.shared_sample.prompt_rows(),
        "curve": findings.shared_sample.curve_rows(),
    }


def _baseline_rows(findings: Findings) -> list[dict[str, Any]]:
    """Return `baselines`: each baseline's scores on dev and test."""
    metric = findings.outcome.metric if findings.outcome else findings.metric
    rows = []
    for baseline in baselines_of(findings.candidates, metric):
        model_id = baseline.model.id if baseline.model else None
        row: dict[str, Any] = {"name": baseline.name, "title": baseline.title, "id": model_id}
        for reported, split in product(Options(metric).metrics, SCORED):
            scored = baseline.by_split.get(split)
            row[f"{split}_{reported}"] = scored.score(reported) if scored else None
        rows.append(row)
    return rows


def _trial_row(trial: Trial, metric: str) -> dict[str, Any]:
    """Return one entry of `trials`. A failed trial has no scores."""
    outcome = trial.outcome
    best = outcome.best if outcome.epochs and trial.status != "failed" else None
    return {
        "id": trial.id,
        "encoder": trial.encoder,
        "chain": list(trial.chain),
        **trial.params,
        "seed": trial.seed,
        "workers": outcome.workers,
        "status": trial.status,
        "dev_accuracy": best.accuracy if best else None,
        f"dev_{metric}": best.score if best else None,
        "epochs": len(outcome.epochs),
        "strip_deid": trial.strip_deid,
        "prefix_seed": trial.prefix_seed,
        "reason": trial.reason,
        **({"cut_to": trial.cut_to} if trial.cut_to else {}),
        "precision": outcome.precision or None,
        "step": outcome.step or None,
    }
