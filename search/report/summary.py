"""Builds summary.json, which gives a study's results to programs."""

from typing import Any

from nlichain.search.report.findings import Findings
from nlichain.search.report.sections.results import zero_shot_rows
from nlichain.search.report.sections.transfer import transfer_rows
from nlichain.search.study.records import Trial

FORMAT = 1


def summarise(findings: Findings) -> dict[str, Any]:
    """Return the contents of summary.json. docs/formats.md describes its keys."""
    selected = findings.selection.summary() if findings.selection else {"best_single": None, "ensemble": None}
    return {
        "format": FORMAT,
        "name": findings.name,
        "trials": [_trial_row(trial, findings.metric) for trial in findings.trials if trial.status != "running"],
        "intermediate_stages_trained": sum(prefix.times_trained for prefix in findings.prefixes),
        "folds": findings.folds,
        **selected,
        "transfer": transfer_rows(findings),
        "zero_shot": zero_shot_rows(findings),
        "warnings": findings.warnings,
        "prompting": findings.shared_sample.prompt_rows(),
        "curve": findings.shared_sample.curve_rows(),
    }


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
