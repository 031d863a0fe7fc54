"""What `run`, `curve` and `prompt` have in common: a study file, its pairs, and its folder, held alone."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from nlichain.search.commands.steps.downloads import gathered_corpus
from nlichain.search.config.loader import StudyFile
from nlichain.search.study.data.check import DataCheck, check_data
from nlichain.search.study.data.corpus import Corpus
from nlichain.search.study.directory import STUDY_FILE, DamagedFile, Location, StudyDirectory
from nlichain.search.study.identity import reconcile, require_free
from nlichain.search.study.inputs import Inputs, stored_check, with_corrections
from nlichain.search.study.lock import locked
from nlichain.search.study.predictions import SPLITS, our_label_rows, predicted, remove_predictions
from nlichain.search.study.records import Manifest, Trial
from nlichain.search.study.results import stored_results
from nlichain.search.study.selection import SELECTION, stored_selection
from nlichain.search.tracking.runs import Mirror, mirrored
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import StoreError


@dataclass
class Session:
    file: StudyFile
    corpus: Corpus
    directory: StudyDirectory
    manifest: Manifest
    trials: list[Trial]  # of the search, as the session found them
    obsolete: list[Trial]
    new_test: bool
    mirror: Mirror
    progress: Progress
    check: DataCheck | None = None

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.manifest, self.corpus, self.check, has_frames=self.file.study.target.has_frames)

    def leave_out(self, encoders: Collection[str]) -> None:
        """Go on as if the study did not name them, so that they count as added if a later run finds them."""
        self.file = replace(self.file, study=self.file.study.without(encoders))
        found = reconcile(self.directory, self.file, self.corpus)
        self.manifest, self.trials, self.obsolete = found.manifest.replace(id=self.manifest.id), *found[1:3]

    def check_data(self) -> DataCheck:
        with suppress(DamagedFile):
            return check_data(self.corpus, stored_check(self.directory))
        return check_data(self.corpus)

    def begin(self, check: DataCheck) -> None:
        """Write the study down. Until now the folder is as it was, so a refusal leaves it whole."""
        directory, self.check = self.directory, check
        self.manifest = with_corrections(directory, self.manifest, self.corpus, self.new_test and directory.is_study)
        if self.new_test:
            remove_predictions(directory, predicted(directory, "test"), ["test"])
        if (self.new_test or self.corpus.reported != "test") and our_label_rows(directory, self.manifest, "test"):
            remove_predictions(directory, ["labels"], ["test"])
        for trial in self.obsolete:
            directory.remove(trial)
        if failed := sum(trial.failed_without_result for trial in self.obsolete):
            self.progress.say(f"{failed} failed trials give way to the changed study")
        self._remove_orphans()
        self.inputs.save(directory)
        if self.file.draft is not None:
            directory.store.write(STUDY_FILE, self.file.draft.encode())
            self.progress.say(f"The plan is in {self.file.location}")
        self.mirror.begin()
        for warning in (*self.manifest.warnings, *check.warnings()):
            self.progress.warn(warning)

    def _remove_orphans(self) -> None:
        """What speaks of a trial whose record is gone must go too, before another trial takes its id."""
        directory, known = self.directory, {trial.id for trial in self.trials}
        orphans = {name for split in SPLITS for name in predicted(directory, split)} - known
        with suppress(DamagedFile):
            if (choice := stored_selection(directory)) and choice.trials - known:
                orphans |= choice.trials - known
                directory.store.remove(SELECTION)
        remove_predictions(directory, orphans)
        if lost := orphans - {trial.id for trial in self.obsolete}:
            self.progress.warn(
                f"no record is left of {', '.join(sorted(lost))}, so any selection that it was part of is made anew"
            )


@contextmanager
def opened(
    file: StudyFile, out: Location, progress: Progress, keep: tuple[str, ...] = (), prompts: bool = False
) -> Iterator[Session]:
    """`keep` names further columns of the target to read. A session that `prompts` needs no encoder."""
    keep_private()
    directory = StudyDirectory(out)
    corpus = gathered_corpus(file, directory, progress, keep, not prompts, prompts)
    try:
        with locked(directory):
            require_free(directory)
            found = reconcile(directory, file, corpus)
            for read in (StudyDirectory.prefixes, stored_results):  # damage is refused now, and not after training
                read(directory)
            with mirrored(directory, found.manifest, progress.warn) as mirror:
                yield Session(file, corpus, directory, *found, mirror, progress)
    except StoreError as error:
        raise StoreError(
            f"{error}. What was finished is kept: once that is mended, run the same command again."
        ) from None
