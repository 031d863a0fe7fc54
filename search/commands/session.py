"""What `run`, `curve` and `prompt` have in common: a study file, its pairs, and its folder, held alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nlichain.search.config.loader import StudyFile
from nlichain.search.data.check import DataCheck, check_data, save_check, stored_check
from nlichain.search.data.splits import Corpus, read_corpus
from nlichain.search.storage.directory import Manifest, StudyDirectory
from nlichain.search.storage.identity import manifest_for
from nlichain.search.storage.lock import locked
from nlichain.search.storage.predictions import write_labels
from nlichain.search.tracking.runs import Mirror, mirrored
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.environment import keep_private
from nlichain.trainables.common.errors import StoreError

Location = str | os.PathLike[str]


@dataclass
class Session:
    file: StudyFile
    corpus: Corpus
    directory: StudyDirectory
    manifest: Manifest
    mirror: Mirror
    progress: Progress

    def begin(self, **changes: object) -> DataCheck:
        """Write the study down. Until now the folder is as it was, so a refusal leaves it whole."""
        if self.directory.is_study and self.directory.manifest().test != self.manifest.test:
            self.directory.store.remove("predictions/test")
        self.manifest = self.manifest.replace(**changes)
        self.directory.save(self.manifest)
        self.mirror.begin()
        write_labels(self.directory, self.corpus)
        check = check_data(self.corpus, stored_check(self.directory))
        save_check(self.directory, check)
        return check


@contextmanager
def opened(file: StudyFile, out: Location, progress: Progress) -> Iterator[Session]:
    keep_private()
    directory, corpus = StudyDirectory(out), read_corpus(file.study)
    try:
        with locked(directory):
            manifest = manifest_for(directory, file.study, corpus)
            with mirrored(directory, manifest, progress) as mirror:
                yield Session(file, corpus, directory, manifest, mirror, progress)
    except StoreError as error:
        raise StoreError(
            f"{error}. What was finished is kept: once that is mended, run the same command again."
        ) from None
