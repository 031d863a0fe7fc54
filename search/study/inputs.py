"""What a study's folder keeps of its data, and whether the data files still say the same."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import RootModel, ValidationError

from nlichain.search.config.schema import Study
from nlichain.search.study.data.check import DataCheck, check_target_again
from nlichain.search.study.data.corpus import Corpus, overlaps, read_corpus, read_target
from nlichain.search.study.directory import DATA_CHECK, MANIFEST, SLICES, DamagedFile, StudyDirectory
from nlichain.search.study.outputs import stored_summary
from nlichain.search.study.predictions import label_rows, our_label_rows, write_labels
from nlichain.search.study.records import Correction, Manifest, Stored
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.pair_kinds import features


class Slice(Stored):
    """Facts about the pairs of one scored split, for the report."""

    features: dict[str, list[int]]  # kind of pair -> rows
    rouge1: list[float] | None


@dataclass(frozen=True)
class Inputs:
    manifest: Manifest
    corpus: Corpus | None  # None where the data files are out of reach, or are no longer the study's
    check: DataCheck | None
    unreadable: str = ""  # why, if they cannot be read. It may quote a file, so it is for the terminal alone
    outdated: str = ""  # says so, if they have changed
    new_warnings: tuple[str, ...] = ()  # of the data check, since it was stored; leaks are told with the figures
    has_frames: bool = False

    @property
    def warnings(self) -> list[str]:
        """For whoever reads the figures."""
        corrections = [each.describe() for each in self.manifest.test_corrections]
        return [*self.manifest.warnings, *corrections] + [self.outdated] * bool(self.outdated)

    def label_rows(self, directory: StudyDirectory, split: str) -> list[list[str]] | None:
        return label_rows(self.corpus, split) if self.corpus else our_label_rows(directory, self.manifest, split)

    def slices(self, directory: StudyDirectory) -> dict[str, Slice]:
        if self.corpus is None:
            stored = directory.read(RootModel[dict[str, Slice]], SLICES, directory.run_again)
            return stored.root if stored else {}
        scored = self.corpus.scored
        return {split: Slice(features=features(pairs), rouge1=overlaps(pairs)) for split, pairs in scored.items()}

    def save(self, directory: StudyDirectory) -> None:
        if self.corpus is not None:
            directory.save(self.manifest)
            write_labels(directory, self.corpus)
            directory.store.write_json(
                SLICES, {split: each.to_json() for split, each in self.slices(directory).items()}
            )
            if self.check is not None:
                directory.store.write_json(DATA_CHECK, self.check.model_dump(mode="json"))


def corpus_for(study: Study, directory: StudyDirectory | None, keep: tuple[str, ...] = ()) -> Corpus:
    """The study's pairs. Where a file has replaced a fraction as test, train stays what the folder's trials had."""
    old = None
    with suppress(InputError):  # whatever is wrong with the folder is said once it is opened
        old = directory.manifest() if directory is not None and directory.is_study else None
    corpus = read_corpus(study, keep, old is not None and old.literal)
    with suppress(InputError):
        if old is not None and "test" not in study.target.fractions:
            share, known = old.set_aside or old.settings["target"]["test"], old.identity["target.train"]
            if isinstance(share, float) and corpus.train.digest != known:
                before = replace(read_target(study, keep, share, old.literal), intermediates=corpus.intermediates)
                return before if before.train.digest == known else corpus
    return corpus


def stored_check(directory: StudyDirectory) -> DataCheck | None:
    return directory.read(DataCheck, DATA_CHECK, directory.run_again)


def read_inputs(directory: StudyDirectory, keep: tuple[str, ...] = ()) -> Inputs:
    """For a command without a study file. The target is read again, so that corrected test labels count."""
    manifest, check, notes = directory.manifest(), None, tuple[str, ...]()
    try:
        check = stored_check(directory)
    except DamagedFile as error:
        notes = (f"the data check is left out: {error}",)
    try:
        downloads = Downloads.of(manifest.cache or directory.store.url, offline=True)
        study = Study.model_validate(manifest.settings, context={"downloads": downloads})
    except ValidationError:
        raise directory.damaged(MANIFEST) from None
    if study.target.has_frames:
        why = "this study's pairs were passed from Python, and their text is never stored."
        return Inputs(manifest, None, check, why, new_warnings=notes, has_frames=True)
    try:
        corpus = read_target(study, keep, manifest.set_aside, manifest.literal)
    except InputError as error:
        edited = all(
            isinstance(file, Path) and file.is_absolute() and os.access(file, os.R_OK) for file in study.target.paths
        )
        said = (
            "the target's files changed after the study ran and are now refused, so the figures are of the earlier ones"
        )
        return Inputs(manifest, None, check, str(error), said * edited, notes)
    same = {
        "train": corpus.train.digest == manifest.identity["target.train"] and corpus.label_names == manifest.labels,
        "dev": corpus.dev_key == manifest.identity["target.dev"],
        "test": corpus.test_key == manifest.test,
    }
    if changed := [split for split, holds in same.items() if not holds]:
        sources = ", ".join(dict.fromkeys(Path(corpus.splits[split].source).name for split in changed))
        remedy = "Run the study again" if changed == ["test"] else "Run it with a new --out"
        said = f"{sources} changed after the study ran, and the figures are of the earlier version. {remedy}"
        return Inputs(manifest, None, check, "", f"{said}, or restore it.{manifest.if_misread}", notes)
    manifest = with_corrections(directory, manifest, corpus)
    if check is None:
        return Inputs(manifest, corpus, None, new_warnings=notes)
    again, known = check_target_again(corpus, check), check.warnings(leaks=False)
    return Inputs(
        manifest, corpus, again, new_warnings=tuple(each for each in again.warnings(leaks=False) if each not in known)
    )


def with_corrections(
    directory: StudyDirectory, manifest: Manifest, corpus: Corpus, other_pairs: bool = False
) -> Manifest:
    """The manifest, with a note of any difference between the test split whose labels are stored and the one now."""
    old, new = our_label_rows(directory, manifest, "test"), label_rows(corpus, "test")
    if not old or not new:
        return manifest
    if other_pairs:
        changed = [f"the test split's pairs ({len(old):,} then, {len(new):,} now)"]
    elif [row[0] for row in old] == [row[0] for row in new]:
        labels, groups = (sum(was[at] != now[at] for was, now in zip(old, new, strict=True)) for at in (1, 2))
        counts = {f"{labels:,} of {len(new):,} test labels": labels, "the test split's groups": groups}
        changed = [what for what, count in counts.items() if count]
    else:  # the stored file is cut short
        changed = []
    key, noted = digest([manifest.test, new]), manifest.test_corrections
    if not changed or (noted and noted[-1].key == key):  # by a command that was stopped before it stored the labels
        return manifest
    before = ((stored_summary(directory) or {}).get("ensemble") or {}).get("test_accuracy")
    correction = Correction(key=key, what=" and ".join(changed), accuracy_before=before)
    return manifest.replace(test_corrections=(*noted, correction))
