"""Compares a revision of a study with the one before, on the test pairs that both have."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nlichain.ensembling.evaluation.significance import Comparison, compare, verdict
from nlichain.ensembling.selection.selector import Selection
from nlichain.search.report.table import Table, WithInterval
from nlichain.search.study.bundle import stored_test_predictions
from nlichain.search.study.data.known import Change, KnownPairs
from nlichain.search.study.directory import SPLITS, StudyDirectory
from nlichain.search.study.identity import changed_settings
from nlichain.search.study.inputs import Inputs
from nlichain.search.study.outputs import SELECTION
from nlichain.search.study.records import Manifest
from nlichain.search.study.revisions import earlier_revisions
from nlichain.search.study.seen import stored_seen
from nlichain.search.study.selection import require_selection
from nlichain.search.study.stored_splits import read_splits
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.metrics import METRIC_NAMES, Metric
from nlichain.trainables.common.split_names import TEST


@dataclass(frozen=True)
class SinceLastRevision:
    """What changed since a study's last finished revision, and whether the model improved.

    Attributes:
        number: This revision's number.
        previous: The number of the revision that it is compared with.
        metric: The metric of the comparison.
        change: The differences between their pairs, or None if the earlier record cannot be read.
        settings: The keys of the study file that also differ.
        comparison: The earlier and the current model on the shared test pairs, or None if there is no such pair.
        obstacle: Why there is no comparison.
        knows_seen: Whether the earlier revision has a complete record of the pairs that trained it.
    """

    number: int
    previous: int
    metric: Metric
    change: Change | None = None
    settings: tuple[str, ...] = ()
    comparison: Comparison | None = None
    obstacle: str = "they have predicted no test pair in common"
    knows_seen: bool = True

    @property
    def sentence(self) -> str:
        """Whether this revision's model beats the earlier one."""
        earlier, current = f"revision {self.previous}", f"revision {self.number}"
        if self.comparison is None:
            return f"Revision {self.number} is not compared with {earlier}, because {self.obstacle}."
        where = f"on the {len(self.comparison.first.pool.ids):,} test pairs that both have, under today's labels"
        text = verdict(self.comparison.gain(self.metric), self.metric, where, earlier, current)
        if self.settings:
            text += f" Their settings differ too ({', '.join(self.settings)}), so the pairs are not the only cause."
        if not self.knows_seen:
            text += (
                f" Revision {self.previous} did not record all its training pairs, so some of these may be among them."
            )
        return text

    def parts(self) -> list[str | Table]:
        """Return the report's section."""
        parts: list[str | Table] = [self.sentence]
        if self.change:
            parts.insert(0, f"Since revision {self.previous}: {self.change.describe()}")
        if self.comparison:
            models = {self.previous: self.comparison.first, self.number: self.comparison.second}
            column = f"Test {METRIC_NAMES[self.metric]}"
            rows = [(number, WithInterval.of(scored.estimate(self.metric))) for number, scored in models.items()]
            note = (
                "The score at the top of the page also counts the test pairs "
                f"that were added since. The earlier report and model are in `revisions/{self.previous}`."
            )
            parts.append(Table("revisions", "Both revisions on the same test pairs", ("Revision", column), rows, note))
        return parts

    def summary(self) -> dict[str, Any]:
        """Return `since_last_revision` of summary.json."""
        figures = dict.fromkeys(("previous_score", "score", "difference", "interval", "p"))
        if self.comparison:
            gain = self.comparison.gain(self.metric)
            scores = (scored.score(self.metric) for scored in (self.comparison.first, self.comparison.second))
            figures = dict(zip(figures, (*scores, gain.value, gain.listed_interval, gain.p), strict=True))
        return {
            "previous": self.previous,
            **(self.change._asdict() if self.change else dict.fromkeys(Change._fields)),
            "changed_settings": list(self.settings),
            "pairs": len(self.comparison.first.pool.ids) if self.comparison else 0,
            **figures,
            "finding": self.comparison.gain(self.metric).finding if self.comparison else "unknown",
            "sentence": self.sentence,
        }


def since_last_revision(directory: StudyDirectory, inputs: Inputs, selection: Selection) -> SinceLastRevision | None:
    """Compare a study with its latest earlier revision that has a selected ensemble. Return None if it has none."""
    manifest = inputs.manifest
    finished = (folder for folder in earlier_revisions(directory, manifest.revision) if folder.store.read(SELECTION))
    earlier = next(finished, None)
    if earlier is None:
        return None
    numbers = manifest.revision, int(earlier.store.url.rpartition("/")[2])
    metric = selection.options.metric
    try:
        known_then = _known(earlier)
        known = inputs.corpus.known if inputs.corpus else _known(directory)
        earlier_manifest = earlier.manifest()
        by_id = _test_predictions(earlier, earlier_manifest)
    except InputError:
        return SinceLastRevision(*numbers, metric, obstacle=f"revision {numbers[1]} cannot be read")
    settings = changed_settings(earlier_manifest, manifest)
    since = SinceLastRevision(*numbers, metric, known.change_since(known_then), settings)
    if set(earlier_manifest.meanings) != set(manifest.meanings):
        return replace(since, obstacle="they have different sets of labels")
    seen = stored_seen(earlier)
    predicted = [(fingerprint, by_id[pair_id]) for pair_id, fingerprint in known_then.test.items() if pair_id in by_id]
    comparison = _on_shared_pairs(predicted, known, manifest, selection)
    return replace(since, comparison=comparison, knows_seen=bool(seen and seen.is_complete))


def _known(directory: StudyDirectory) -> KnownPairs:
    splits = read_splits(directory)
    if splits is None or splits.known is None:
        raise directory.damaged(SPLITS)
    return splits.known


def _test_predictions(directory: StudyDirectory, manifest: Manifest) -> dict[str, str]:
    """Return the standard name of the label that the selected ensemble predicts for each scored test pair, by id."""
    scored = stored_test_predictions(directory, manifest, require_selection(directory).ensemble)
    if scored is None:
        return {}
    meanings = dict(zip(manifest.labels, manifest.meanings, strict=True))
    labels = (meanings[scored.pool.labels[label]] for label in scored.predictions)
    return dict(zip(scored.pool.ids, labels, strict=True))


def _on_shared_pairs(
    earlier: list[tuple[str, str]], known: KnownPairs, manifest: Manifest, selection: Selection
) -> Comparison | None:
    """Compare the `earlier` predictions, each a fingerprint and a label, with the selected ensemble's."""
    if selection.test is None:
        return None
    current = selection.comparisons[TEST].second
    pool = current.pool
    fingerprints = known.test
    unmatched = defaultdict(list)  # a pair that occurs more often than it did is compared only as often as before
    for fingerprint, label in earlier:
        unmatched[fingerprint].append(label)
    copies = (unmatched[fingerprints.get(pair_id, "")] for pair_id in pool.ids)
    labels = [of_pair.pop() if of_pair else None for of_pair in copies]
    rows = np.flatnonzero([label is not None for label in labels])
    if not len(rows):
        return None
    numbers = dict(zip(manifest.meanings, map(pool.labels.index, manifest.labels), strict=True))
    predictions = np.array([numbers[label] for label in labels if label])
    return compare(pool.take(rows), predictions, current.predictions[..., rows])
