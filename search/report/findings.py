"""What a report is made from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nlichain.ensembling.selection import Selection
from nlichain.search.data.check import DataCheck, stored_check
from nlichain.search.storage.directory import Manifest, Prefix, StudyDirectory, Trial
from nlichain.search.storage.predictions import SLICES
from nlichain.search.storage.results import PromptComparison, gold_labels, read_comparison
from nlichain.trainables.common.metrics import Metric


@dataclass(frozen=True)
class ReportOptions:
    """What the user asks to see of the data itself."""

    by: tuple[str, ...] = ()
    categories: Path | None = None
    with_text: bool = False


@dataclass(frozen=True)
class Findings:
    """A predictions folder has only the first three."""

    name: str
    metric: Metric
    selection: Selection | None
    manifest: Manifest | None = None
    trials: list[Trial] = field(default_factory=list)
    prefixes: list[Prefix] = field(default_factory=list)
    check: DataCheck | None = None
    slices: dict[str, Any] = field(default_factory=dict)
    gold: dict[str, np.ndarray] = field(default_factory=dict)  # by split, in the manifest's order of labels
    comparison: PromptComparison | None = None

    @property
    def finished(self) -> list[Trial]:
        pool = self.selection.dev.probabilities if self.selection else {}
        return [trial for trial in self.trials if trial.status == "finished" and trial.id in pool]

    @property
    def metric_name(self) -> str:
        return {"accuracy": "accuracy", "macro_f1": "macro F1"}[self.metric]

    def cost(self, names: set[str]) -> float:
        """Seconds to predict 1,000 pairs with these models on the study's hardware; for other tools', their number."""
        if not self.trials:
            return len(names)
        return 1000 * sum(trial.outcome.seconds_per_pair for trial in self.trials if trial.id in names)


def findings_of(directory: StudyDirectory, selection: Selection | None) -> Findings:
    manifest = directory.manifest()
    gold = gold_labels(directory, manifest)
    return Findings(
        manifest.name,
        manifest.metric,
        selection,
        manifest,
        directory.trials(),
        directory.prefixes(),
        stored_check(directory),
        directory.store.read_json(SLICES) or {},
        gold,
        read_comparison(directory, manifest, gold),
    )
