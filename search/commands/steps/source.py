"""Builds the study for `run` and `check`, from a study file, a dict of study keys, or labelled pairs."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path

from nlichain.search.commands.steps.downloads import download
from nlichain.search.config.draft import draft_study, is_unedited
from nlichain.search.config.loader import (
    ACCEPTED_FILES,
    Given,
    StudyFile,
    StudySource,
    is_study_file,
    parse_study,
    read_study,
)
from nlichain.search.config.options import PairsOptions
from nlichain.search.config.schema import Study
from nlichain.search.execution.resources import Machines
from nlichain.search.study.data.corpus import read_target
from nlichain.search.study.data.grouping import grouped_by
from nlichain.search.study.directory import STUDY_FILE, Location, StudyDirectory
from nlichain.search.study.remembered import defaults_for
from nlichain.search.tuning.default_folds import FOLDS, suits_folds
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.paths import path_from
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource, as_data_source, described
from nlichain.trainables.data.reading.reader import first_pair

CORES_PER_GPU = 20  # how many CPU cores one GPU is assumed to be worth; a cautious guess, not a measurement


def study_from(
    source: StudySource | DataSource,
    out: Location | None,
    address: str | None,
    options: PairsOptions,
    given: Given,
    progress: Progress,
) -> StudyFile:
    """Read a study file or dict, or generate a study for labelled pairs.

    Nothing is written to the study folder. A generated study carries its YAML text in `draft`, to be written later.

    Args:
        source: A study file's path, a dict of study keys, or labelled pairs.
        out: The study folder, if one was given. For pairs, an edited `study.yaml` in it overrides `options`.
        address: The address of a Ray cluster, or None for this machine. Its GPUs and cores decide the defaults.
        options: The options that go with labelled pairs. They must be empty for a study file.
        given: The time limit and the folder of downloads.
        progress: The receiver of progress messages and warnings.
    """
    given = replace(given, defaults=defaults_for(out))
    if isinstance(source, Mapping):
        return read_study(source, given)
    if isinstance(source, str | os.PathLike) and is_study_file(Path(path_from(source, "study"))):
        file = read_study(source, given)
        options.require_none(file.location)
        return file
    pairs = source if isinstance(source, Frame | Remote) else as_data_source(source, "pairs", given.downloads)

    def in_given_cache(dataset: DataSource) -> DataSource:  # only the object that stages a download finds it
        return replace(dataset, downloads=given.downloads) if isinstance(dataset, Remote) else dataset

    pairs = pairs.absolute() if isinstance(pairs, Path) else in_given_cache(pairs)
    intermediates = tuple(map(in_given_cache, options.intermediates))
    options = replace(options, test=options.test and in_given_cache(options.test), intermediates=intermediates)
    datasets = [dataset for dataset in (pairs, options.test, *options.intermediates) if dataset]
    download(datasets, given.downloads, _fetch_arguments(pairs, options, options.preset), progress)
    try:
        first_pair(pairs, options.layout)
    except InputError as error:
        if isinstance(pairs, Path) and os.path.isfile(pairs):  # noqa: PTH113 (Path.is_file raises for a very long name)
            raise InputError(f"{error}\n{ACCEPTED_FILES}") from None
        raise
    given = replace(given, frames={dataset.name: dataset for dataset in datasets if isinstance(dataset, Frame)})
    file = _from_pairs(pairs, None if out is None else Store(out), address, options, given, progress)
    _describe_split(file.study, progress)
    return file


def _fetch_arguments(pairs: DataSource, options: PairsOptions, preset: str | None) -> tuple[str, ...]:
    """Return the arguments with which `nlichain fetch` downloads the remote datasets and the preset's encoders."""
    words = [pairs.redacted_address] if isinstance(pairs, Remote) else []
    for flag, datasets in (("--test", [options.test]), ("--intermediate", options.intermediates)):
        for dataset in datasets:
            if isinstance(dataset, Remote):
                words += [flag, dataset.redacted_address]
    if preset:
        words += ["--preset", preset]
    return tuple(words)


def _from_pairs(
    pairs: DataSource, out: Store | None, address: str | None, options: PairsOptions, given: Given, progress: Progress
) -> StudyFile:
    """Return the study for a file of pairs, taking account of any `study.yaml` that is already in the study folder.

    An unedited `study.yaml` is generated again from the options. An edited one is used as it is, and overrides them.
    """
    location = f"{out.url if out else 'DIR'}/{STUDY_FILE}"
    path = Path(location) if out and out.local else Path(STUDY_FILE).absolute()

    def drafted(preset: str, folds: int | None) -> StudyFile:
        """Generate the study with this preset, and with `folds` unless the options set the number of folds."""
        chosen = options if options.folds is not None else replace(options, folds=folds)
        text = draft_study(pairs, chosen, preset, given, out.url if out else "DIR")
        flags = _fetch_arguments(pairs, options, preset)
        return StudyFile(path, parse_study(text, path, given), location, text, given.downloads, flags)

    stored = None if out is None or (out.local and not path.is_file()) else out.read(STUDY_FILE)
    if stored is None:
        # Looking for a GPU loads torch, which is slow, so errors in the data are reported first.
        read_target(drafted("fast", None).study)
        machines = cache(lambda: _machines(address))
        preset = options.preset or ("balanced" if any(kind.gpus for kind in machines()) else "fast")
        if out and (manifest := StudyDirectory(out.url).manifest_if_intact()):  # its study.yaml was deleted
            with suppress(InputError):
                return drafted(preset, manifest.folds)
        with_folds = drafted(preset, FOLDS)
        return with_folds if suits_folds(with_folds.study, lambda: _workers(machines())) else drafted(preset, None)
    text = stored.decode(errors="replace")
    if is_unedited(text):  # keep the preset and the folds, so that another time limit resumes the same study
        previous = parse_study(text, path, Given(defaults=given.defaults))
        return drafted(options.preset or previous.preset or "fast", previous.target.folds)
    edited = read_study(location, given)
    study = edited.study
    if list(map(_canonical_location, study.target.train_paths)) != [_canonical_location(pairs)]:
        raise InputError(
            f"{location}: this study file was written or edited by hand, and it trains on "
            f"{described(study.target.train_paths)}, not on {pairs}. Run that study file, or choose another --out."
        )
    progress.say(f"Using your edited study file, {location}")
    requested = drafted(options.preset or "fast", None).study
    for option, key in options.study_keys.items():
        if attrgetter(key)(requested) != attrgetter(key)(study):
            progress.warn(f"{option} is ignored, because {location} sets `{key}` differently. Edit that file.")
    return edited


def _canonical_location(dataset: DataSource) -> Path | str:
    return dataset.resolve() if isinstance(dataset, Path) else dataset.address


def _machines(address: str | None) -> list[Machines]:
    """Return the machine types of the Ray cluster at `address`, or this machine if there is no cluster."""
    from nlichain.search.execution.ray import cluster

    with cluster.joined(address) as on_cluster:
        return [kind for kind in (cluster.cluster_machines() if on_cluster else cluster.this_machine()) if kind.count]


def _workers(machines: list[Machines]) -> tuple[int, float]:
    """Return the number of workers that the machines provide, and one worker's speed as a multiple of one core's."""
    gpus = int(sum(kind.count * kind.gpus for kind in machines))
    cores = int(sum(kind.count * kind.cpus for kind in machines))
    return (gpus, CORES_PER_GPU) if gpus else (max(1, cores), 1)


def _describe_split(study: Study, progress: Progress) -> None:
    """Tell the user how the file of pairs is split into folds, dev and test."""
    target = study.target
    parts = [f"{target.folds} folds"] if target.folds else []
    parts += [f"{fraction:.0%} for {name}" for name, fraction in reversed(target.fractions.items())]
    if parts:
        stratified = ", stratified by label" if target.stratify else ""
        name = target.train_paths[0].name
        progress.say(f"{name} is split with {' and '.join(parts)}, grouped by {grouped_by(target)}{stratified}.")
