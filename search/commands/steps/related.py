"""Finds the pairs of a file that share a patient or a premise with the pairs that trained or selected a study's model.

A study stores neither patient ids nor premises. So its data files are read again, and are compared only in memory.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np

from nlichain.search.config.files import paths_of
from nlichain.search.study.directory import StudyDirectory
from nlichain.search.study.inputs import Inputs, read_inputs, stored_study
from nlichain.search.study.records import Manifest
from nlichain.search.study.seen import stored_seen
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.data.fingerprints import normalised
from nlichain.trainables.data.formats.cells import as_key
from nlichain.trainables.data.formats.sources import DataSource
from nlichain.trainables.data.pairs import Pair
from nlichain.trainables.data.reading.columns import Layout, looks_like_patient
from nlichain.trainables.data.reading.pair_stream import BLANK_GROUPS, PairStream
from nlichain.trainables.data.reading.reader import EveryPair, first_pair


@dataclass(frozen=True)
class Related:
    """Whether each scored pair has a premise, and a patient, of the study's train or dev pairs.

    Attributes:
        premise: An array [pairs].
        patient: An array [pairs], or None unless both the file and the study's data name patients or other groups.
        is_complete: False if the study's data files have changed, so that they may lack some of those pairs.
    """

    premise: np.ndarray
    patient: np.ndarray | None
    is_complete: bool

    @property
    def either(self) -> np.ndarray:
        """Whether each pair shares its premise or its patient, as an array [pairs]."""
        return self.premise if self.patient is None else self.premise | self.patient

    def sentence(self) -> str:
        """Return the sentence that says how many pairs share a premise or a patient."""
        what = "a premise" if self.patient is None else "a patient or a premise"
        theirs = "the study's train and dev pairs"
        if not self.is_complete:
            theirs = f"those of {theirs} that its changed data files still hold"
        if not self.either.any():
            return f"No scored pair shares {what} with {theirs}."
        if self.patient is not None:
            theirs += f" ({self.patient.sum():,} a patient, {self.premise.sum():,} a premise)"
        n_shared = self.either.sum()
        return (
            f"{n_shared:,} of the {len(self.premise):,} scored pairs {'shares' if n_shared == 1 else 'share'} {what} "
            f"with {theirs}, so the score may be optimistically biased."
        )


@dataclass(frozen=True)
class StudyData:
    """A study's data files, read again to be compared with a file.

    Attributes:
        directory: The study's folder.
        inputs: Its manifest and its pairs, whose `extra` holds the cells of `columns`.
        columns: The file's group column, and its other columns that look like a patient id.
        group_column: The file's group column, or None.
    """

    directory: StudyDirectory
    inputs: Inputs
    columns: tuple[str, ...]
    group_column: str | None


def read_study_data(location: str, source: DataSource, layout: Layout) -> StudyData | None:
    """Read the data of the study at `location`, with the patient columns of `source`. Return None for an export."""
    directory = StudyDirectory(location)
    if not directory.is_study:
        return None
    stream = first_pair(source, layout)
    group_column = stream.roles.get("group")
    columns = tuple(name for name in map(str.strip, stream.header) if name == group_column or looks_like_patient(name))
    return StudyData(directory, read_inputs(directory, columns), columns, group_column)


def related_pairs(study: StudyData | None, source: DataSource, layout: Layout, rows: np.ndarray) -> Related | None:
    """Compare some pairs of a file with a study's train and dev pairs.

    Args:
        study: The result of `read_study_data` for this file.
        source: The file.
        layout: The options for reading it.
        rows: The positions of the pairs to compare, among the file's labelled pairs.

    Returns:
        The result, or None if the model is an export, or if its study's pairs cannot be read.
    """
    if study is None:
        return None
    inputs, columns = study.inputs, study.columns
    if inputs.corpus:
        trained = inputs.corpus.train.pairs + inputs.corpus.dev.pairs
    else:
        trained = _still_in_files(study.directory, inputs.manifest, columns) if inputs.outdated else []
    if not trained:
        return None
    premises = set(map(normalised, {pair.premise for pair in trained}))
    patients = []  # for each of `columns`
    for index, column in enumerate(columns):
        values = {as_key(pair.extra[index]) for pair in trained}
        if column == study.group_column and not any(values):  # the study's group column may have another name
            values = {pair.group for pair in trained if pair.group != pair.premise}
        patients.append({value for value in values if value.lower() not in BLANK_GROUPS})
    premise_of = lru_cache(maxsize=4096)(normalised)
    shares_premise = []
    shares_patient = []
    for pair in EveryPair(source, replace(layout, keep=columns)):
        if pair.label is not None:
            shares_premise.append(premise_of(pair.premise) in premises)
            shares_patient.append(any(as_key(cell) in known for cell, known in zip(pair.extra, patients, strict=True)))
    patient = np.array(shares_patient)[rows] if any(patients) else None
    return Related(np.array(shares_premise)[rows], patient, is_complete=inputs.corpus is not None)


def _still_in_files(directory: StudyDirectory, manifest: Manifest, keep: tuple[str, ...]) -> list[Pair]:
    """Return the pairs of a study's changed train and dev files that its fingerprints recognise, if they are valid."""
    seen = stored_seen(directory)
    if seen is None:
        return []
    target = stored_study(directory, manifest).target
    layout = replace(target.layout, keep=keep, where={}, own_classes=frozenset(manifest.own_classes) or None)
    try:
        pairs = list(PairStream([*target.train_paths, *paths_of(target.dev)], layout))
    except InputError:
        return []
    return list(compress(pairs, seen.fingerprints.contains((pair.premise, pair.hypothesis) for pair in pairs)))
