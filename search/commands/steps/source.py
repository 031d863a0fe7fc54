"""Builds the study for `run` and `check`, from a study file, a dict of study keys, or labelled pairs."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import yaml

from nlichain.search.commands.steps.downloads import download
from nlichain.search.commands.steps.planning import planned, read_planned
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
from nlichain.search.config.presets import DEFAULT_PRESET
from nlichain.search.config.schema import Study
from nlichain.search.study.data.grouping import grouped_by
from nlichain.search.study.directory import STUDY_FILE, Location, StudyDirectory
from nlichain.search.study.remembered import defaults_for
from nlichain.search.tuning.progress import Progress
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.paths import path_from
from nlichain.trainables.common.store import Store
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource, as_data_source, described
from nlichain.trainables.data.reading.reader import first_pair
from nlichain.trainables.models.hub import is_hub_name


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
        address: The address of a Ray cluster, or None for this machine. Its GPUs and cores decide the plan.
        options: The options that go with labelled pairs. They must be empty for a study file.
        given: The time limit and the folder of downloads.
        progress: The receiver of progress messages and warnings.
    """
    given = replace(given, defaults=defaults_for(out))
    if isinstance(source, Mapping) or (
        isinstance(source, str | os.PathLike) and is_study_file(Path(path_from(source, "study")))
    ):
        options.require_none(read_study(source, given).location)
        return read_planned(source, given, out, address, progress)
    pairs = source if isinstance(source, Frame | Remote) else as_data_source(source, "pairs", given.downloads)

    def in_given_cache(dataset: DataSource) -> DataSource:  # only the object that stages a download finds it
        return replace(dataset, downloads=given.downloads) if isinstance(dataset, Remote) else dataset

    pairs = pairs.absolute() if isinstance(pairs, Path) else in_given_cache(pairs)
    intermediates = tuple(map(in_given_cache, options.intermediates))
    options = replace(options, test=options.test and in_given_cache(options.test), intermediates=intermediates)
    datasets = [dataset for dataset in (pairs, options.test, *options.intermediates) if dataset]
    download(datasets, given.downloads, _fetch_arguments(pairs, options), progress)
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


def _fetch_arguments(pairs: DataSource, options: PairsOptions) -> tuple[str, ...]:
    """Return the arguments with which `nlichain fetch` downloads the remote datasets and the encoders."""
    words = [pairs.redacted_address] if isinstance(pairs, Remote) else []
    for flag, datasets in (("--test", [options.test]), ("--intermediate", options.intermediates)):
        for dataset in datasets:
            if isinstance(dataset, Remote):
                words += [flag, dataset.redacted_address]
    for name in filter(is_hub_name, options.located_encoders):
        words += ["--encoder", name]
    return tuple(words)


def _from_pairs(
    pairs: DataSource, out: Store | None, address: str | None, options: PairsOptions, given: Given, progress: Progress
) -> StudyFile:
    """Return the study for a file of pairs, taking account of any `study.yaml` that is already in the study folder.

    An unedited `study.yaml` is generated again from the options. An edited one is used as it is, and overrides them.
    """
    location = f"{out.url if out else 'DIR'}/{STUDY_FILE}"
    path = Path(location) if out and out.local else Path(STUDY_FILE).absolute()

    def drafted(options: PairsOptions, given: Given, folds: int | None) -> StudyFile:
        """Generate the study, with `folds` unless the options set the number of folds."""
        preset = options.preset or DEFAULT_PRESET
        chosen = options if options.folds is not None else replace(options, folds=folds)
        text = draft_study(pairs, chosen, preset, given, out.url if out else "DIR")
        flags = _fetch_arguments(pairs, options)
        return StudyFile(path, parse_study(text, path, given), location, text, given.downloads, flags, given.defaults)

    stored = None if out is None or (out.local and not path.is_file()) else out.read(STUDY_FILE)
    if stored is None:
        if out and (manifest := StudyDirectory(out.url).manifest_if_intact()):  # Its study.yaml was deleted.
            options = replace(options, preset=options.preset or manifest.settings.get("preset"))
        return planned(partial(drafted, options), given, out.url if out else None, address, progress)
    text = stored.decode(errors="replace")
    if is_unedited(text):  # keep the preset, the encoders and the folds, so that another time limit resumes the study
        previous = parse_study(text, path, Given(defaults=given.defaults))
        named = options.encoders or tuple(encoder.name for encoder in previous.encoders if not encoder.optional)
        if out and not StudyDirectory(out.url).is_study:  # Only this file still has the plan.
            plan = {
                key: value for key, value in yaml.safe_load(text).items() if key in ("encoders", "search", "training")
            }
            given = replace(given, defaults=given.defaults.with_plan(plan))
        kept = replace(options, preset=options.preset or previous.preset, encoders=named)
        return drafted(kept, given, previous.target.folds)
    edited = read_study(location, given)
    study = edited.study
    if list(map(_canonical_location, study.target.train_paths)) != [_canonical_location(pairs)]:
        raise InputError(
            f"{location}: this study file was written or edited by hand, and it trains on "
            f"{described(study.target.train_paths)}, not on {pairs}. Run that study file, or choose another --out."
        )
    progress.say(f"Using your edited study file, {location}")
    requested = drafted(options, given, None).study
    for option, key in options.study_keys.items():
        if attrgetter(key)(requested) != attrgetter(key)(study):
            progress.warn(f"{option} is ignored, because {location} sets `{key}` differently. Edit that file.")
    return edited


def _canonical_location(dataset: DataSource) -> Path | str:
    return dataset.resolve() if isinstance(dataset, Path) else dataset.address


def _describe_split(study: Study, progress: Progress) -> None:
    """Tell the user how the file of pairs is split into folds, dev and test."""
    target = study.target
    parts = [f"{target.folds} folds"] if target.folds else []
    parts += [f"{fraction:.0%} for {name}" for name, fraction in reversed(target.fractions.items())]
    if parts:
        stratified = ", stratified by label" if target.stratify else ""
        name = target.train_paths[0].name
        progress.say(f"{name} is split with {' and '.join(parts)}, grouped by {grouped_by(target)}{stratified}.")
