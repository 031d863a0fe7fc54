"""What a report is made from."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path

from nlichain.ensembling.candidates.candidate_set import CandidateSet
from nlichain.ensembling.selection.selector import Selection
from nlichain.search.report.shared_sample import SharedSample
from nlichain.search.report.table import Worded
from nlichain.search.study.data.check import DataCheck
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs, Slice
from nlichain.search.study.records import Manifest, PrefixRecord, Trial
from nlichain.search.study.scorings import with_scoring
from nlichain.search.tuning.samplers.failures import suspended
from nlichain.trainables.common.metrics import METRIC_NAMES, Metric


@dataclass(frozen=True)
class Findings:
    """A predictions folder has only the first four."""

    name: str
    metric: Metric
    candidates: CandidateSet
    selection: Selection | None
    manifest: Manifest | None = None
    trials: list[Trial] = field(default_factory=list)
    prefixes: list[PrefixRecord] = field(default_factory=list)
    check: DataCheck | None = None
    slices: dict[str, Slice] = field(default_factory=dict)
    corpus: Corpus | None = None
    data_warnings: list[str] = field(default_factory=list)
    untouched: list[Trial] = field(default_factory=list)  # checkpoints as they come, which `trials` leaves out
    folder: str = ""  # the study's, and a free name beside it
    new_folder: str = ""
    has_frames: bool = False

    @cached_property
    def shared_sample(self) -> SharedSample:
        return SharedSample(self.candidates, self.metric)

    @property
    def warnings(self) -> list[str]:
        """What anyone who uses the figures should know. These reach summary.json and the terminal too."""
        selecting = self.selection.warnings if self.selection else ()
        leaks = self.check.audit.leaks() if self.check else ()
        return [*self.data_warnings, *self._only_untouched(), *self._dropped(), *selecting, *leaks]

    def _only_untouched(self) -> list[str]:
        failed = [
            f"{trial.id}, {trial.encoder}, failed: {trial.reason}"
            for trial in self.untouched
            if trial.failed_without_result
        ]
        tuned = any(trial.status == "finished" or trial.finished_before for trial in self.trials)
        if tuned or not any(trial.status == "finished" for trial in self.untouched):
            return failed
        why = "the time limit is too short for one trial"
        if self.trials and all(trial.status == "failed" for trial in self.trials):
            why = f"every trial failed ({self.trials[0].reason})"
        return [*failed, f"nothing was fine-tuned, because {why}: the result is the untouched (zero-shot) model"]

    @property
    def models(self) -> list[Trial]:
        return [*self.untouched, *self.trials]

    def _dropped(self) -> list[str]:
        said = []
        several = len({trial.encoder for trial in self.trials}) > 1
        for encoder in sorted(suspended(self.trials)) if several else ():
            own = [trial for trial in self.trials if trial.encoder == encoder]
            if all(trial.status == "failed" for trial in own):
                # Of its own, where it can be had: a failed prefix gets a line below.
                reason = min(reversed(own), key=lambda trial: len(trial.chain)).reason
                said.append(
                    f"{encoder} was dropped from the search, because all {len(own)} of its trials failed: {reason}"
                )
        return said + [
            f"{prefix.config} was dropped from the search, with any chain that goes on from it, because that "
            f"intermediate stage failed: {prefix.reason}"
            for prefix in self.prefixes
            if prefix.status == "failed"
        ]

    @property
    def finished(self) -> list[Trial]:
        pool = self.selection.dev.probabilities if self.selection else {}
        return [trial for trial in self.trials if trial.status == "finished" and trial.id in pool]

    @property
    def metric_name(self) -> str:
        return METRIC_NAMES[self.metric]

    @property
    def folds(self) -> int | None:
        return self.manifest.folds if self.manifest else None

    @property
    def dev_name(self) -> str:
        return "Out-of-fold" if self.folds else "Dev"

    @property
    def dev_figure(self) -> str:
        return f"{self.dev_name} {self.metric_name}"

    def encoder_name(self, name: str) -> Worded:
        """A paper leaves out its owner or its folder, unless that alone tells it from another."""
        last = [each.rstrip("/").rsplit("/")[-1] for each in (name, *{t.encoder for t in self.models} - {name})]
        return Worded(name, last[0] if last.count(last[0]) == 1 else name)

    def cost(self, names: set[str]) -> float:
        """Seconds to predict 1,000 pairs with these models on the study's hardware; for other tools', their number."""
        if not self.models:
            return len(names)
        return 1000 * sum(trial.outcome.seconds_per_pair for trial in self.models if trial.id in names)


def findings_of(
    directory: StudyDirectory,
    inputs: Inputs,
    trials: list[Trial],
    candidates: CandidateSet,
    selection: Selection | None,
) -> Findings:
    manifest, scored_before = with_scoring(inputs.manifest, selection)
    return Findings(
        manifest.name,
        manifest.metric,
        candidates,
        selection,
        manifest,
        [trial for trial in trials if not trial.is_zero_shot],
        directory.prefixes(),
        inputs.check,
        inputs.slices(directory),
        inputs.corpus,
        inputs.warnings + scored_before,
        [trial for trial in trials if trial.is_zero_shot],
        directory.store.url,
        next(name for at in count(2) if not Path(name := f"{directory.store.url}-{at}").exists()),
        inputs.has_frames,
    )
