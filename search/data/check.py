"""A study's data check, kept in the record so that the report can show it without the pairs."""

from pydantic import BaseModel

from nlichain.search.data.splits import Corpus
from nlichain.search.storage.directory import StudyDirectory
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.data.audit import Audit, audit

FILE = "data-check.json"


class DataCheck(BaseModel):
    key: str
    audit: Audit
    cuts: dict[str, dict[str, int]] = {}  # encoder -> set -> pairs

    def warnings(self) -> list[str]:
        found = self.audit.warnings()
        for encoder, cuts in self.cuts.items():
            if said := [f"{count} in {name}" for name, count in cuts.items() if count]:
                found.append(f"{encoder}: pairs cut to training.max_length: {', '.join(said)}")
        return found


def stored_check(directory: StudyDirectory) -> DataCheck | None:
    stored = directory.store.read_json(FILE)
    return stored and DataCheck.model_validate(stored)


def check_data(corpus: Corpus, known: DataCheck | None = None) -> DataCheck:
    sets = [*corpus.splits.items(), *corpus.intermediates.items()]
    key = digest([(name, pairs.digest, pairs.skipped, pairs.notes) for name, pairs in sets])
    if known is not None and known.key == key:
        return known
    found = audit(corpus.splits, corpus.intermediates, unscored="test")
    return DataCheck(key=key, audit=found, cuts=known.cuts if known else {})


def save_check(directory: StudyDirectory, check: DataCheck) -> None:
    directory.store.write_json(FILE, check.model_dump(mode="json"))
