"""What `run`, `curve` and `prompt` have in common: a study file, its pairs, and its folder, held alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nlichain.search.config.loader import StudyFile
from nlichain.search.data.check import DataCheck, check_data, save_check, stored_check
from nlichain.search.data.splits import Corpus, read_corpus
from nlichain.search.storage.directory import Manifest, Record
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
    record: Record
    manifest: Manifest
    mirror: Mirror
    progress: Progress

    def begin(self, **changes: object) -> DataCheck:
        """Write the study down. Until now the folder is as it was, so a refusal leaves it whole."""
        if self.record.is_study and self.record.manifest().test != self.manifest.test:
            self.record.store.remove("predictions/test")
        self.manifest = self.manifest.but(**changes)
        self.record.save(self.manifest)
        self.mirror.begin()
        write_labels(self.record, self.corpus)
        check = check_data(self.corpus, stored_check(self.record))
        save_check(self.record, check)
        return check


@contextmanager
def opened(file: StudyFile, out: Location, progress: Progress) -> Iterator[Session]:
    keep_private()
    record, corpus = Record(out), read_corpus(file.study)
    try:
        with locked(record):
            manifest = manifest_for(record, file.study, corpus)
            with mirrored(record, manifest, progress) as mirror:
                yield Session(file, corpus, record, manifest, mirror, progress)
    except StoreError as error:
        raise StoreError(
            f"{error}. What was finished is kept: once that is mended, run the same command again."
        ) from None
