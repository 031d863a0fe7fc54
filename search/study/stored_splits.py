"""Splits a study's pairs as its folder has stored, also after the pairs have changed."""

from collections.abc import Callable
from dataclasses import replace

from nlichain.search.config.schema import Study
from nlichain.search.study.data.corpus import Corpus, split_key
from nlichain.search.study.data.known import KnownPairs, labelled, split_settings
from nlichain.search.study.data.splits import SPLIT_VERSION, Splits
from nlichain.search.study.directory import SPLITS, SPLITS_COPY, StudyDirectory
from nlichain.search.study.predictions import stored_label_rows
from nlichain.search.study.records import Manifest
from nlichain.trainables.common.split_names import DEV, SCORED, TEST, TRAIN, UNUSED
from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.migrations.splits import split_by_row_order


def read_splits(directory: StudyDirectory) -> Splits | None:
    """Return the folder's splits.json or its copy, or None if both are missing or damaged."""
    return directory.read_if_intact(Splits, SPLITS) or directory.read_if_intact(Splits, SPLITS_COPY)


def save_splits(directory: StudyDirectory, splits: Splits) -> None:
    for name in (SPLITS_COPY, SPLITS):
        directory.write(name, splits, indent=None)


def split_as_stored(
    read: Callable[[Splits | None], Corpus], study: Study, directory: StudyDirectory, manifest: Manifest | None
) -> Corpus:
    """Return the study's pairs, each on the side that the folder has for it. `read` reads them with given splits."""
    stored = read_splits(directory)
    if manifest and not stored:
        stored = Splits(fractions=manifest.fractions, version=manifest.split_version)
    corpus = read(stored)
    if stored is None or manifest is None:
        return corpus
    if stored.key in ("", corpus.assignment.key):
        corpus = _with_stored_ids(corpus, directory, manifest)
    if stored.known or all(corpus.split_keys[split] == manifest.split_keys[split] for split in (TRAIN, DEV)):
        return corpus
    known = (
        _known_by_ids(corpus, study, directory, manifest, stored.version) if same_splitting(manifest, study) else None
    )
    fractions = stored.fractions | study.target.fractions if known else {}
    return read(Splits(fractions=fractions, version=SPLIT_VERSION, known=known))


def same_splitting(manifest: Manifest, study: Study) -> bool:
    """Return whether a study splits its pairs by the settings that the folder has stored."""
    stored = manifest.settings
    shares = {name: share for name in SCORED if isinstance(share := stored["target"].get(name), float)}
    test_share = manifest.fractions.get(TEST, manifest.fractions.get(UNUSED))
    return (
        split_settings(stored["target"], stored["seed"]) == split_settings(study.target.model_dump(), study.seed)
        and shares.get(DEV) == study.target.fractions.get(DEV)
        and study.target.fractions.get(TEST, test_share) == test_share
    )


def _with_stored_ids(corpus: Corpus, directory: StudyDirectory, manifest: Manifest) -> Corpus:
    """Give each labelled split the ids of the folder's predictions, if nothing but its ids has changed."""
    for split, pairs in corpus.scored.items():
        stored_key = manifest.split_keys[split]
        rows = stored_label_rows(directory, manifest, split) if corpus.split_keys[split] != stored_key else None
        if rows and len(rows) == len(pairs):
            renamed = corpus.with_ids(split, [row.id for row in rows])
            if renamed.split_keys[split] == stored_key:
                warning = (
                    f"the pairs of {split} now have other ids or row numbers than when this study began, and its "
                    "predictions keep the earlier ones. For the current ones, use a new --out, with --cache set to "
                    "this folder"
                )
                corpus = replace(renamed, warnings=(*corpus.warnings, warning))
    return corpus


def _known_by_ids(
    corpus: Corpus, study: Study, directory: StudyDirectory, manifest: Manifest, version: int
) -> KnownPairs | None:
    """Find the earlier dev and test pairs by their ids, in a folder that has no fingerprints of them.

    The stored hashes prove that the ids still name the same text. Any pair of another group may have trained.

    Returns:
        The sides, or None if the held-out pairs cannot be found, or if nothing shows that this is the same study.
    """
    file = corpus.training_file
    folds = study.target.folds
    held_out = set(study.target.fractions)
    in_file = held_out | {DEV} if folds else held_out
    found: dict[str, PairSet] = {}
    for split, pairs in corpus.scored.items():
        if earlier := _earlier_split(split, file if split in in_file else pairs, directory, manifest):
            found[split] = earlier
    same_train = corpus.split_keys[TRAIN] == manifest.split_keys[TRAIN]
    if not held_out <= found.keys() or not (found or same_train):
        return None
    sides = {split: labelled(found[split]) for split in held_out}
    if folds and DEV in found:  # dev is then all of train
        names = [TRAIN] * len(found[DEV])  # the current method finds the same folds again
        if version < SPLIT_VERSION:
            names = split_by_row_order(found[DEV], {}, False, None, folds, study.seed)
        for name, pair in zip(names, labelled(found[DEV]), strict=True):
            sides.setdefault(name, []).append(pair)
    else:
        held_ids = {pair.id for split in held_out for pair in found[split].pairs}
        held_groups = {pair.group for pair in file.pairs if pair.id in held_ids}  # no group was divided
        sides[TRAIN] = labelled(replace(file, pairs=[pair for pair in file.pairs if pair.group not in held_groups]))
    return KnownPairs(
        settings=split_settings(study.target.model_dump(), study.seed),
        sides=sides,
        files={split: labelled(pairs) for split, pairs in found.items() if split not in in_file},
        test_ids=[pair.id for pair in found[TEST].pairs] if TEST in found else [],
        is_guessed=not (folds and DEV in found) or study.target.limit is not None,
    )


def _earlier_split(split: str, pairs: PairSet, directory: StudyDirectory, manifest: Manifest) -> PairSet | None:
    """Return those of `pairs` that were in a scored split, with their labels of then, or None if any is missing."""
    by_id = {pair.id: pair for pair in pairs.pairs}
    meanings = dict(zip(manifest.labels, manifest.meanings, strict=True))
    rows = stored_label_rows(directory, manifest, split)
    if not rows or any(row.id not in by_id for row in rows):
        return None
    earlier = replace(pairs, pairs=[by_id[row.id]._replace(label=meanings[row.label], group=row.group) for row in rows])
    return earlier if split_key(split, earlier) == manifest.split_keys[split] else None
