"""What a study's folder keeps about its data, and whether the data files still agree with it."""

import os
from bisect import bisect
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from pydantic import RootModel, ValidationError

from nlichain.search.config.schema import Study
from nlichain.search.study.data.check import DataCheck, check_target_again
from nlichain.search.study.data.corpus import Corpus, overlaps, read_corpus, read_intermediates, read_target
from nlichain.search.study.data.seen_pairs import SeenPairs
from nlichain.search.study.directory import DATA_CHECK, MANIFEST, SLICES, DamagedFile, StudyDirectory
from nlichain.search.study.outputs import stored_summary
from nlichain.search.study.predictions import label_rows, labels_csv, predictions_file, stored_label_rows
from nlichain.search.study.records import Correction, Manifest, Stored
from nlichain.search.study.remembered import missing_cache_warning
from nlichain.search.study.revisions import is_earlier_revision
from nlichain.search.study.seen import save_seen, stored_seen, with_seen
from nlichain.search.study.stored_splits import save_splits, split_as_stored
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.network import Unreachable
from nlichain.trainables.common.split_names import TEST, TRAIN
from nlichain.trainables.data.pair_kinds import features
from nlichain.trainables.data.pairs import PairSet


class Slice(Stored):
    """The properties of one split's pairs by which the report groups errors."""

    features: dict[str, list[int]]  # for each kind of pair, such as those with a negation, its row numbers
    rouge1: list[float] | None  # each pair's word overlap, if `convert-qa` wrote the file

    def without(self, rows: Collection[int]) -> Self:
        """Return the properties of the split without these rows. The other rows are numbered again."""
        ordered = sorted(rows)
        removed = set(rows)
        features = {
            kind: [row - bisect(ordered, row) for row in of_kind if row not in removed]
            for kind, of_kind in self.features.items()
        }
        rouge1 = self.rouge1 and [overlap for row, overlap in enumerate(self.rouge1) if row not in removed]
        return self.replace(features=features, rouge1=rouge1)


Slices = RootModel[dict[str, Slice]]


@dataclass(frozen=True)
class Inputs:
    """A study's manifest, with its pairs if they can be read, and its data check."""

    manifest: Manifest
    corpus: Corpus | None  # None if the data files cannot be read, or have changed
    check: DataCheck | None
    unreadable: str = ""  # why the files cannot be read. It may quote a file, so only the terminal shows it
    outdated: str = ""  # a warning that the files have changed
    new_warnings: tuple[str, ...] = ()  # the data check's warnings that arose since it was stored, apart from leaks
    has_frames: bool = False  # whether the pairs were passed from Python

    @property
    def warnings(self) -> list[str]:
        """The warnings to show with the study's scores, such as that the data files or test labels have changed."""
        corrections = [correction.describe() for correction in self.manifest.test_corrections]
        return list(filter(None, [*self.manifest.warnings, *corrections, self.outdated]))

    def slices(self, directory: StudyDirectory) -> dict[str, Slice]:
        """Return, for dev and test, the rows of each kind of pair and each pair's word overlap.

        They are computed from the pairs or, if the pairs could not be read, taken from slices.json.
        """
        if self.corpus is None:
            stored = directory.read(Slices, SLICES, directory.run_again)
            return stored.root if stored else {}
        scored = self.corpus.scored
        return {split: Slice(features=features(pairs), rouge1=overlaps(pairs)) for split, pairs in scored.items()}

    def save(self, directory: StudyDirectory) -> None:
        """Write the manifest and the data check. If the pairs were read, also write their splits, labels and kinds."""
        directory.save(self.manifest)
        if self.corpus is not None:
            save_splits(directory, self.corpus.assignment.replace(known=self.corpus.known))
            if self.corpus.seen is not None:
                save_seen(directory, self.corpus.seen)
            for split, data in labels_csv(self.corpus).items():
                directory.store.write(predictions_file(split, "labels"), data)
            directory.write(SLICES, Slices(self.slices(directory)))
            if self.check is not None:
                directory.write(DATA_CHECK, self.check)


def corpus_for(study: Study, directory: StudyDirectory | None, keep: tuple[str, ...] = ()) -> Corpus:
    """Read a study's pairs, with the splits that its folder has stored."""
    if directory is None:
        return read_corpus(study, keep)
    manifest = directory.manifest_if_intact()
    own_classes = manifest.own_classes if manifest else ()
    return split_as_stored(lambda splits: read_corpus(study, keep, splits, own_classes), study, directory, manifest)


def read_inputs(directory: StudyDirectory, keep: tuple[str, ...] = ()) -> Inputs:
    """Return a study folder's manifest, pairs and data check, for a command without a study file.

    `keep` names further columns of the target data to read.

    The target's files are read again if possible, so that corrected test labels count.
    """
    inputs = Inputs(directory.manifest(), corpus=None, check=None)
    manifest = inputs.manifest
    try:
        inputs = replace(inputs, check=directory.read(DataCheck, DATA_CHECK, directory.run_again))
    except DamagedFile as error:
        inputs = replace(inputs, new_warnings=(f"the data check is left out, because {error}",))
    study = stored_study(directory, manifest)
    if study.target.has_frames:
        reason = "this study's pairs were passed from Python, and their text is never stored."
        return replace(inputs, unreadable=reason, has_frames=True)
    try:
        read = partial(read_target, study, keep, own_classes=manifest.own_classes)
        corpus = split_as_stored(read, study, directory, manifest)
    except InputError as error:
        paths = study.target.paths
        if all(isinstance(path, Path) and path.is_absolute() and os.access(path, os.R_OK) for path in paths):
            warning = "the target's files changed after the study ran and are now invalid, so the figures describe "
            inputs = replace(inputs, outdated=f"{warning}the earlier files")
        if isinstance(error, Unreachable) and (moved := missing_cache_warning(manifest)):
            return replace(inputs, unreadable=f"{moved}.")
        return replace(inputs, unreadable=str(error))
    if outdated := _change_warning(directory, manifest, corpus):
        return replace(inputs, outdated=outdated)
    corpus = replace(corpus, seen=stored_seen(directory) or _seen_in_files(directory, manifest, corpus))
    inputs = replace(inputs, manifest=with_corrections(directory, manifest, corpus), corpus=corpus)
    if inputs.check is None:
        return inputs
    check = check_target_again(corpus, inputs.check)
    known = inputs.check.warnings(leaks=False)
    new_warnings = tuple(warning for warning in check.warnings(leaks=False) if warning not in known)
    return replace(inputs, check=check, new_warnings=new_warnings)


def stored_study(directory: StudyDirectory, manifest: Manifest, *further_keys: str) -> Study:
    """Return the part of a study's stored settings that reads its target, and these further keys."""
    try:
        downloads = Downloads.of(manifest.cache or directory.store.url, offline=True)
        settings = {key: manifest.settings[key] for key in ("name", "seed", "target", "encoders", *further_keys)}
        return Study.model_validate(settings, context={"downloads": downloads})
    except (ValidationError, KeyError):
        raise directory.damaged(MANIFEST) from None


def _seen_in_files(directory: StudyDirectory, manifest: Manifest, target: Corpus) -> SeenPairs | None:
    """Return the record that a folder lacks. It is incomplete if an intermediate set is unreadable or has changed.

    Version 0.1.0 did not store where the intermediate sets are.
    """
    sets: dict[str, PairSet] = {}
    with suppress(InputError):
        sets = read_intermediates(stored_study(directory, manifest, "intermediates", "chains"), manifest.own_classes)
    stored = {key: value for key, value in manifest.identity.items() if key.startswith("intermediates.")}
    unchanged = {name: pairs for name, pairs in sets.items() if pairs.digest == stored.get(f"intermediates.{name}")}
    seen = with_seen(directory, replace(target, intermediates=unchanged)).seen
    return seen and seen.replace(is_complete=len(unchanged) == len(stored))


def read_seen(directory: StudyDirectory) -> SeenPairs | None:
    """Return the pairs that trained or selected a study's models, or None if they are unknown. Nothing is written.

    If the folder has no intact record of them, they are taken from its data files, provided that those are unchanged.
    """
    if stored := stored_seen(directory):
        return stored
    corpus = read_inputs(directory).corpus
    return corpus.seen if corpus else None


def _change_warning(directory: StudyDirectory, manifest: Manifest, corpus: Corpus) -> str | None:
    """Return a warning that names the data files which differ from those that the study ran on, if any do."""
    changed = [split for split, key in corpus.split_keys.items() if key != manifest.split_keys[split]]
    if corpus.label_names != manifest.labels:
        changed.insert(0, TRAIN)
    if not changed:
        return None
    files = ", ".join(dict.fromkeys(Path(corpus.splits[split].source).name for split in changed))
    if is_earlier_revision(directory, manifest):
        return (
            f"this is revision {manifest.revision} of the study, so the figures describe an earlier version of {files}"
        )
    remedy = "Run the study again" if changed == [TEST] or corpus.assignment.known else "Run the study with a new --out"
    return (
        f"{files} changed after the study ran, and the figures describe the earlier version. {remedy}, or restore "
        f"the data.{manifest.changed_data_hint}"
    )


def with_corrections(
    directory: StudyDirectory, manifest: Manifest, corpus: Corpus, other_pairs: bool = False
) -> Manifest:
    """Return the manifest, with a note of any difference between the stored test labels and the current ones.

    `other_pairs` says that the test split's ids or text have changed too.
    """
    old, new = stored_label_rows(directory, manifest, TEST), label_rows(corpus, TEST)
    if not old or not new:
        return manifest
    changes = []
    if other_pairs:
        changes.append(f"the test split's pairs ({len(old):,} then, {len(new):,} now)")
    elif [row.id for row in old] == [row.id for row in new]:  # otherwise the stored file is truncated
        if n_labels := sum(before.label != now.label for before, now in zip(old, new, strict=True)):
            changes.append(f"{n_labels:,} of {len(new):,} test labels")
        if [row.group for row in old] != [row.group for row in new]:
            changes.append("the test split's groups")
    summary = stored_summary(directory)
    if summary and not other_pairs and (n_before := summary.get("seen") or 0) < len(corpus.seen_ids):
        changes.append(f"the scored test pairs ({len(new) - n_before:,} then, {len(new) - len(corpus.seen_ids):,} now)")
    key = digest([manifest.test, new])
    noted = manifest.test_corrections
    if not changes or (noted and noted[-1].key == key):  # noted by a command that stopped before it stored the labels
        return manifest
    ensemble = (summary or {}).get("ensemble") or {}
    correction = Correction(key=key, what=" and ".join(changes), accuracy_before=ensemble.get("test_accuracy"))
    return manifest.replace(test_corrections=(*noted, correction))
